// A Tensor Core with any parameters, in integers. It shares no code with fprev.
#include <math.h>
#include <stdint.h>

typedef struct {
    int width, alignment, cuts_downward, normalises, floor, precision, truncates, flushes, c_last, least_exponent;
} Parameters;

// These two spare calls to ilogb and ldexp, which took most of the time. No value here is a subnormal double.
typedef union {
    double value;
    int64_t bits;
} Double;

static int exponent(double value, int least) {
    const int own = (int)((Double){value}.bits >> 52 & 2047) - 1023;
    return own > least ? own : least;
}

static double times_two_to(double value, int power) {
    return power < -1022 || power > 1023 ? ldexp(value, power) : value * (Double){.bits = (int64_t)(power + 1023) << 52}.value;
}

static double step(const Parameters *p, double accumulator, const double *x, const double *y, int count) {
    double terms[65] = {accumulator}, plain = accumulator;
    int top = accumulator != 0 && isfinite(accumulator) && exponent(accumulator, -126) > p->floor ? exponent(accumulator, -126) : p->floor;
    for (int k = 0; k < count; k++) {
        const double least = times_two_to(p->flushes, p->least_exponent);
        const double term = terms[k + 1] = (fabs(x[k]) < least ? 0 : x[k]) * (fabs(y[k]) < least ? 0 : y[k]);
        plain += term;
        if (term == 0 || !isfinite(term)) continue;
        const int own = p->normalises ? ilogb(term) : exponent(x[k], p->least_exponent) + exponent(y[k], p->least_exponent);
        if (own > top) top = own;
    }
    if (!isfinite(plain)) return plain;
    int64_t sum = 0;
    for (int k = 0; k <= count; k++) {
        const double scaled = times_two_to(terms[k], p->alignment - top);
        sum += (int64_t)(p->cuts_downward ? floor(scaled) : scaled);
    }
    if (sum == 0) return 0;
    const double exact = times_two_to(sum, top - p->alignment);
    const int last = exponent(exact, -126) - p->precision + 1;
    const double result = times_two_to(p->truncates ? trunc(times_two_to(exact, -last)) : nearbyint(times_two_to(exact, -last)), last);
    return fabs(result) >= 0x1p128 ? result * INFINITY : result;
}

void product(const Parameters *p, int rows, int length, int columns, const double *a, const double *b_transposed,
             const double *c, float *result) {
    for (int cell = 0; cell < rows * columns; cell++) {
        const double *x = a + cell / columns * length, *y = b_transposed + cell % columns * length;
        double total = c && !p->c_last ? c[cell] : 0;
        for (int k = 0; k < length; k += p->width) total = step(p, total, x + k, y + k, length - k < p->width ? length - k : p->width);
        result[cell] = c && p->c_last ? (float)total + (float)c[cell] : total;
    }
}
