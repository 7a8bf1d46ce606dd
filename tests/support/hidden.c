// Evaluates a summation tree in quadruple precision with casts. It shares no code with fprev.
#include <math.h>
#include <stdlib.h>

#ifdef __SIZEOF_FLOAT128__
typedef __float128 quad;
#else
typedef long double quad;
#endif

enum { EXACT, FLOAT32, FLOAT64, BFLOAT16, FLOAT16, TRUNCATING };

static double narrow(double value, int precision, int least, int most) {
    if (value == 0 || !isfinite(value)) return value;
    const int last = (ilogb(value) > least ? ilogb(value) : least) - precision + 1;
    value = ldexp(nearbyint(ldexp(value, -last)), last);
    return value != 0 && ilogb(value) > most ? value * INFINITY : value;
}

static quad apply(int kind, quad value) {
    switch (kind) {
        case FLOAT32: return (float)value;
        case FLOAT64: return (double)value;
        case BFLOAT16: return narrow((float)value, 8, -126, 127);
        case FLOAT16: return narrow((float)value, 11, -14, 15);
        default: return value;
    }
}

// A TRUNCATING node cuts its terms 24 bits below the largest, and rounds their sum to float32.
double evaluate(int leaves, int nodes, const int *starts, const int *children, const int *kinds, const double *x,
                const double *y, void *scratch) {
    quad *values = scratch;
    for (int i = 0; i < leaves; i++) {
        const double plain = y ? x[i] * y[i] : x[i];
        values[i] = y && x[i] != 0 ? apply(kinds[i], (quad)x[i] * y[i]) : y ? plain : apply(kinds[i], plain);
    }
    for (int node = leaves; node < nodes; node++) {
        const int *from = children + starts[node - leaves], *to = children + starts[node - leaves + 1];
        if (kinds[node] != TRUNCATING) {
            const quad a = values[from[0]], b = values[from[1]], sum = a + b;
            const int absorbed = kinds[node] == FLOAT32 && (sum == a || sum == b);
            const int may_be_a_tie = (absorbed || (y && kinds[node] == FLOAT64)) && isfinite((double)sum) && (long double)sum == sum;
            const quad lost = may_be_a_tie ? (a - (sum - (sum - a))) + (b - (sum - a)) : 0;
            // What even quadruple precision lost must still break a tie.
            values[node] = apply(kinds[node], lost == 0 ? sum : sum + ((lost > 0) == (sum > 0) ? sum : -sum) * 0x1p-110);
            continue;
        }
        int top = -126;
        double sum = 0;
        for (const int *child = from; child != to; child++)
            if (values[*child] != 0 && isfinite((double)values[*child]) && ilogb(values[*child]) > top) top = ilogb(values[*child]);
        for (const int *child = from; child != to; child++) sum += trunc(ldexp(values[*child], 24 - top));
        values[node] = (float)ldexp(sum, top - 24);
    }
    return values[nodes - 1];
}
