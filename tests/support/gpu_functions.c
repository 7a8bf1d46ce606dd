// Imitations of a GPU's special functions, and of the moments in PyTorch's layer norm. They share no code with fprev.
// exp2 and rsqrt interpolate in small tables, as the hardware does. The tables are made here, and are no GPU's.
#include <math.h>
#include <stdint.h>
#include <string.h>

static float from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint32_t to_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

// The top 6 bits of a 23-bit fraction choose a row, and the other 17 are the argument of its parabola.
enum { ROWS = 64, LOW_BITS = 17, FRACTION = (1 << 23) - 1 };

typedef struct {
    int64_t constant, linear, square;  // in units of 2^-26, 2^-16 and 2^-10
} Row;

static Row exp2_rows[ROWS], rsqrt_rows[2][ROWS];

static double from_1_to_2(double fraction) { return 2 / sqrt(1 + fraction); }
static double from_2_to_4(double fraction) { return 2 / sqrt(2 + 2 * fraction); }

// Each parabola goes through its row's Chebyshev points. Later coefficients make up for the rounding of earlier ones.
static void tabulate(Row *rows, double (*function)(double)) {
    const double middle = 0.5 / ROWS, reach = middle * sqrt(0.75);
    for (int row = 0; row < ROWS; row++) {
        const double centre = (double)row / ROWS + middle;
        const double before = function(centre - reach), at = function(centre), after = function(centre + reach);
        const double curve = (before - 2 * at + after) / (2 * reach * reach);
        const double slope = (after - before) / (2 * reach);
        const double linear = rint((slope - 2 * curve * middle) * 0x1p16) * 0x1p-16;
        const double square = rint((slope - linear) / (2 * middle) * 0x1p10) * 0x1p-10;
        const double constant = at - linear * middle - square * middle * middle + (curve - square) * middle * middle / 2;
        rows[row] = (Row){llrint(constant * 0x1p26), llrint(linear * 0x1p16), llrint(square * 0x1p10)};
    }
}

__attribute__((constructor)) static void make_tables(void) {
    tabulate(exp2_rows, exp2);
    tabulate(rsqrt_rows[0], from_1_to_2);
    tabulate(rsqrt_rows[1], from_2_to_4);
}

// The bits of a value in [1, 2), times 2^exponent. The square is cut short, as in the hardware.
static uint32_t interpolated(const Row *rows, uint32_t fraction, int exponent) {
    const Row row = rows[fraction >> LOW_BITS];
    const int64_t low = fraction & ((1 << LOW_BITS) - 1);
    const int64_t sum = row.constant * (1 << 13) + row.linear * low + row.square * (low * low >> 19) * 4;
    const int64_t rounded = ((sum + (1 << 15)) >> 16) - (1 << 23);
    return ((uint32_t)(exponent + 127) << 23) + (rounded < 0 ? 0 : rounded > FRACTION ? FRACTION : rounded);
}

// The instruction. It cuts its argument to 23 places, negates by one's complement, and flushes subnormal results.
static float ex2(float x) {
    if (isnan(x)) return NAN;
    if (x >= 128) return INFINITY;
    if (x < -126) return 0;
    const int32_t size = (int32_t)(fabsf(x) * 0x1p23f);
    const int32_t fixed = x > 0 ? size : size & FRACTION ? ~size : -size;
    if (!(size & FRACTION)) return from_bits((uint32_t)((fixed >> 23) + 127) << 23);
    return from_bits(interpolated(exp2_rows, fixed & FRACTION, fixed >> 23));
}

// CUDA's exp2f reaches subnormal results by squaring.
static float cuda_exp2(float x) { return x < -126 ? ex2(x / 2) * ex2(x / 2) : ex2(x); }

static float cuda_exp(float x) {
    const float place = fmaf(x, from_bits(0x3BBB989D), 0.5f);
    const int whole = (int)((place > 1 ? 1 : place > 0 ? place : 0) * 252.0) - 126;
    const float rest = fmaf(x, from_bits(0x32A57060), fmaf(x, from_bits(0x3FB8AA3B), -whole));
    return ex2(rest) * from_bits((uint32_t)(whole + 127) << 23);
}

static float cuda_rsqrt(float x) {
    if (!(x > 0) || isinf(x)) return 1 / sqrtf(x);
    if (x < 0x1p-126f) return cuda_rsqrt(x * 0x1p24f) * 0x1p12f;
    const int exponent = (int)(to_bits(x) >> 23) - 127;
    const uint32_t fraction = to_bits(x) & FRACTION;
    if (!fraction && !(exponent & 1)) return 1 / sqrtf(x);
    return from_bits(interpolated(rsqrt_rows[exponent & 1], fraction, -(exponent >> 1) - 1));
}

// CUDA's logf uses no table: it is a polynomial on [2/3, 4/3).
static float cuda_log(float x) {
    static const uint32_t coefficients[] = {0xBE055027, 0x3E1039F6, 0xBDF8CDCC, 0x3E0F2955, 0xBE2AD8B9,
                                            0x3E4CED0B, 0xBE7FFF22, 0x3EAAAA78, 0xBF000000};
    if (!(x > 0) || isinf(x)) return logf(x);
    const int raised = x < 0x1p-126f ? 23 : 0;
    const int32_t bits = to_bits(x * (1 << raised));
    const int exponent = (bits - 0x3F2AAAAB) >> 23;
    const float offset = from_bits(bits - exponent * (1 << 23)) - 1;
    float series = from_bits(coefficients[0]);
    for (int i = 1; i < 9; i++) series = fmaf(series, offset, from_bits(coefficients[i]));
    return fmaf(exponent - raised, from_bits(0x3F317218), fmaf(series * offset, offset, offset));
}

// Returns x less its nearest multiple of a quarter turn, and counts those. A large x meets 192 bits of 2 / pi.
static float within_an_eighth(float x, int *quarters) {
    if (fabsf(x) < 105615) {
        const float count = rintf(x * from_bits(0x3F22F983)) + 0.0f;
        *quarters = (int)count;
        x = fmaf(count, from_bits(0xBFC90FDA), x);
        return fmaf(count, from_bits(0xA7C234C5), fmaf(count, from_bits(0xB3A22168), x));
    }
    static const uint32_t two_over_pi[] = {0x3C439041, 0xDB629599, 0xF534DDC0, 0xFC2757D1, 0x4E441529, 0xA2F9836E};
    const uint32_t significand = to_bits(x) << 8 | 1u << 31;
    uint32_t words[7];
    uint64_t carry = 0;
    for (int i = 0; i < 6; i++) {
        carry += (uint64_t)significand * two_over_pi[i];
        words[i] = (uint32_t)carry;
        carry >>= 32;
    }
    words[6] = (uint32_t)carry;
    const int exponent = (int)(to_bits(x) >> 23 & 255) - 128, first = 6 - exponent / 32, shift = exponent % 32;
    const uint64_t window = ((uint64_t)words[first] << 32 | words[first - 1]) << shift | (uint64_t)words[first - 2] << shift >> 32;
    const int is_past_half = window >> 61 & 1;
    const float size = (float)((double)(int64_t)(is_past_half ? ~(window << 2) : window << 2) * 0x1.921FB54442D19p-64);
    *quarters = ((int)(window >> 62) + is_past_half) * (x < 0 ? -1 : 1);
    return is_past_half != (x < 0) ? -size : size;
}

static float sine_after(float x, int more_quarters) {
    if (!isfinite(x)) return NAN;
    int quarters;
    const float angle = within_an_eighth(x, &quarters), square = angle * angle;
    quarters += more_quarters;
    const int is_cosine = quarters & 1;
    float series = is_cosine ? fmaf(from_bits(0x37CBAC00), square, from_bits(0xBAB607ED)) : from_bits(0xB94D4153);
    series = fmaf(series, square, from_bits(is_cosine ? 0x3D2AAABB : 0x3C0885E4));
    series = fmaf(series, square, from_bits(is_cosine ? 0xBEFFFFFF : 0xBE2AAAA8));
    const float first = is_cosine ? 1 : angle, result = fmaf(series, fmaf(square, first, 0), first);
    return quarters & 2 ? 0 - result : result;
}

static float cuda_sin(float x) { return sine_after(x, 0); }
static float cuda_cos(float x) { return sine_after(x, 1); }

#define IN_PLACE(name)                                                        \
    void each_##name(long count, float *values) {                             \
        for (long i = 0; i < count; i++) values[i] = cuda_##name(values[i]); \
    }
IN_PLACE(exp2)
IN_PLACE(exp)
IN_PLACE(rsqrt)
IN_PLACE(log)
IN_PLACE(sin)
IN_PLACE(cos)

typedef struct {
    float count, mean, squares;
} Moments;

// A product that meets a sum is fused, as nvcc has it. Where two products meet, the first is taken to be the fused one.
static Moments updated(Moments old, float value) {
    const float count = old.count + 1, distance = value - old.mean;
    const float mean = fmaf(distance, 1 / count, old.mean);
    return (Moments){count, mean, fmaf(distance, value - mean, old.squares)};
}

static Moments merged(Moments own, Moments other) {
    const float count = other.count + own.count, distance = own.mean - other.mean;
    if (count == 0) return own;
    const float others_share = other.count * (1 / count), own_share = own.count * (1 / count);
    const float mean = fmaf(others_share, other.mean, own_share * own.mean);
    return (Moments){count, mean, fmaf(distance * distance * other.count, own_share, other.squares + own.squares)};
}

void moments(long rows, long length, const float *values, float *means, float *variances) {
    for (long row = 0; row < rows; row++) {
        Moments threads[128] = {{0}};
        for (long i = 0; i < length; i++) threads[i / 4 % 128] = updated(threads[i / 4 % 128], values[row * length + i]);
        for (Moments *warp = threads; warp < threads + 128; warp += 32)
            for (int distance = 16; distance; distance /= 2)
                for (int lane = 0; lane < distance; lane++) warp[lane] = merged(warp[lane], warp[lane + distance]);
        const Moments all = merged(merged(threads[0], threads[64]), merged(threads[32], threads[96]));
        means[row] = all.mean;
        variances[row] = all.squares / length;
    }
}
