// A register machine that runs one program for each output of a kernel. It shares no code with fprev.
#include <float.h>
#include <math.h>
#include <stdint.h>

enum { ZERO, BIAS, TERM, FMA, ADD, CONVERT, MMA, TIMES, OVER };
enum { F64, F32, F16, BF16, E4M3, E5M2 };
// A unit's zeros: as IEEE 754 has them; +0 unless a negative sum underflows; or always +0.
enum { IEEE_ZEROS, UNDERFLOW_KEEPS_SIGN, UNSIGNED_ZEROS };

typedef struct { int32_t code, format, flushes, a, b; } Op;  // op i leaves its value in register i
typedef struct {
    int32_t input_format, alignment, floor, zeros, lost_bits, tf32, skips_zeros;
    double constant;
} Settings;

static const struct { int bits, low, high; } FORMATS[] = {{53, -1022, 1023}, {24, -126, 127}, {11, -14, 15}, {8, -126, 127},
                                                         {4, -6, 8},     {3, -14, 15}};

static int at_least(int value, int least) { return value > least ? value : least; }
static double flushed(double value, int format) { return fabs(value) < ldexp(1, FORMATS[format].low) ? copysign(0, value) : value; }

// As on x86, a value is flushed if it is still below the least normal number when rounded to full precision.
static double narrowed(double value, int format, int flushes) {
    if (value == 0 || !isfinite(value)) return value;
    if (format == F32 && !flushes) return (float)value;
    if (format != F64) {
        const int last = at_least(ilogb(value), flushes ? -5000 : FORMATS[format].low) - FORMATS[format].bits + 1;
        value = ldexp(nearbyint(ldexp(value, -last)), last);
        if (value != 0 && ilogb(value) > FORMATS[format].high) return value * INFINITY;
    }
    return flushes ? flushed(value, format) : value;
}

static double multiply_add(double x, double y, double z, int format, int flushes) {
    const double plain = format == F64 ? fma(x, y, z) : fmaf(x, y, z), least = ldexp(1, FORMATS[format].low);
    if (!flushes || fabs(plain) != least) return flushes ? flushed(plain, format) : plain;
    const double small = fabs(x) < fabs(y) ? x : y, large = fabs(x) < fabs(y) ? y : x;
    const double scaled = format == F64 ? fma(4 * small, large, 4 * z) : fmaf(4 * small, large, 4 * z);
    return fabs(scaled) < 4 * least ? copysign(0, plain) : plain;
}

static double factor(const Settings *s, const Op *op, double value) {
    if (s->tf32 && value != 0 && isfinite(value)) {
        const int last = at_least(ilogb(value), -126) - 10;
        return ldexp(trunc(ldexp(value, -last)), last);
    }
    // A float16 is converted first, and is then no longer subnormal.
    return op->flushes && s->input_format != F16 ? flushed(value, s->input_format) : value;
}

// The accumulator is the register before, and the products are those from a up to b.
static double mma(const Settings *s, const Op *op, double accumulator, const double *x, const double *y) {
    double terms[64] = {accumulator}, plain = accumulator;
    const int low = FORMATS[s->input_format].low, count = op->b - op->a, to_low = FORMATS[op->format].low;
    int top = s->floor;
    if (accumulator != 0 && isfinite(accumulator)) top = at_least(top, at_least(ilogb(accumulator), to_low));
    for (int k = 0; k < count; k++) {
        const double u = factor(s, op, x[op->a + k]), v = factor(s, op, y[op->a + k]);
        plain += terms[k + 1] = u * v;
        if (u * v != 0 && isfinite(u * v)) top = at_least(top, at_least(ilogb(u), low) + at_least(ilogb(v), low));
    }
    if (!isfinite(plain)) return plain;
    int64_t whole = 0;
    for (int k = 0; k <= count; k++) whole += (int64_t)ldexp(terms[k], s->alignment - top);
    if (whole == 0) return s->zeros == IEEE_ZEROS && plain == 0 ? plain : 0;
    double sum = ldexp(whole, top - s->alignment);
    if (op->format == F32) {
        const int last = at_least(ilogb(sum), to_low) - 23 + s->lost_bits;
        sum = ldexp(trunc(ldexp(sum, -last)), last);
    }
    sum = narrowed(sum, op->format, 0);
    return s->zeros == UNSIGNED_ZEROS ? sum + 0.0 : sum;
}

static double output(const Settings *s, const Op *ops, int count, const double *x, const double *y, double c, double *r) {
    for (int i = 0; i < count; i++) {
        const Op *op = ops + i;
        switch (op->code) {
        case ZERO: r[i] = 0; break;
        case BIAS: r[i] = factor(&(Settings){.input_format = op->format}, op, c); break;
        case TERM:
            if (y && op->format == F64) r[i] = multiply_add(factor(s, op, x[op->a]), factor(s, op, y[op->a]), -0.0, F64, op->flushes);
            else r[i] = narrowed(factor(s, op, x[op->a]) * (y ? factor(s, op, y[op->a]) : 1), op->format, op->flushes);
            break;
        case FMA:
            if (s->skips_zeros && y[op->b] == 0) r[i] = r[op->a];
            else r[i] = multiply_add(factor(s, op, x[op->b]), factor(s, op, y[op->b]), r[op->a], op->format, op->flushes);
            break;
        case ADD: r[i] = narrowed(r[op->a] + r[op->b], op->format, op->flushes); break;
        case CONVERT: r[i] = narrowed(r[op->a], op->format, op->flushes); break;
        case MMA: r[i] = mma(s, op, r[i - 1], x, y); break;
        case TIMES: r[i] = narrowed(r[op->a] * s->constant, op->format, op->flushes); break;
        case OVER: r[i] = narrowed(r[op->a] / s->constant, op->format, op->flushes); break;
        }
    }
    return r[count - 1];
}

// Computes the outputs whose entry in `chosen` is set. y has a row for each column, and may be absent, as may c.
void run(const Settings *s, const Op *ops, const int32_t *sizes, const uint8_t *chosen, const double *x, const double *y,
         const double *c, double *registers, double *result) {
    const int count = sizes[0], rows = sizes[1], length = sizes[2], columns = sizes[3];
    for (int cell = 0; cell < rows * columns; cell++)
        if (chosen[cell])
            result[cell] = output(s, ops, count, x + (long)(cell / columns) * length, y ? y + (long)(cell % columns) * length : 0,
                                  c ? c[cell] : 0, registers);
}
