// The loops of the random functions that NumPy would be slow at, and libm's own functions.
#include <math.h>

#define IN_PLACE(name)                                                \
    void each_##name(long count, float *values) {                     \
        for (long i = 0; i < count; i++) values[i] = name(values[i]); \
    }
IN_PLACE(expf)
IN_PLACE(exp2f)
IN_PLACE(logf)

enum { MOST_LANES = 64 };
enum { HALVES, PAIRS, CHAIN };
enum { IN_LANES, AFTER, APART, IN_FIRST_LANE };

typedef struct {
    int lanes, fold, tail;
    int fuses;     // each product into its sum
    int odd_term;  // the one term that is fused if the others are not, and the reverse; or -1
    int divides;   // by Welford's count, rather than multiplying by its reciprocal
} Loop;

// Lists the lanes to merge, each into an earlier one. All end in lane 0.
static int merges(const Loop *loop, int into[], int from[]) {
    int count = 0;
    if (loop->fold == CHAIN)
        for (int lane = 1; lane < loop->lanes; lane++) into[count] = 0, from[count++] = lane;
    if (loop->fold == PAIRS)
        for (int distance = 1; distance < loop->lanes; distance *= 2)
            for (int lane = 0; lane + distance < loop->lanes; lane += 2 * distance) into[count] = lane, from[count++] = lane + distance;
    if (loop->fold == HALVES)
        for (int left = loop->lanes; left > 1; left = (left + 1) / 2)
            for (int lane = 0; lane < left / 2; lane++) into[count] = lane, from[count++] = lane + (left + 1) / 2;
    return count;
}

static float added(const Loop *loop, long term, float x, float y, float total) {
    return loop->fuses != (term == loop->odd_term) ? fmaf(x, y, total) : x * y + total;
}

static float dot(const Loop *loop, long length, const float *x, const float *y, float start) {
    const long body = loop->tail == IN_LANES ? length : length - length % loop->lanes;
    float lanes[MOST_LANES], apart = 0;
    int into[MOST_LANES], from[MOST_LANES];
    for (int lane = 0; lane < loop->lanes; lane++) lanes[lane] = lane ? 0 : start;
    for (long i = 0, lane = 0; i < body; i++, lane = lane + 1 == loop->lanes ? 0 : lane + 1)
        lanes[lane] = added(loop, i, x[i], y[i], lanes[lane]);
    for (long i = body; i < length && loop->tail == IN_FIRST_LANE; i++) lanes[0] = added(loop, i, x[i], y[i], lanes[0]);
    for (int i = 0, count = merges(loop, into, from); i < count; i++) lanes[into[i]] += lanes[from[i]];
    for (long i = body; i < length && loop->tail == AFTER; i++) lanes[0] = added(loop, i, x[i], y[i], lanes[0]);
    for (long i = body; i < length && loop->tail == APART; i++) apart = added(loop, i, x[i], y[i], apart);
    return loop->tail == APART ? lanes[0] + apart : lanes[0];
}

void dots(const Loop *loop, long rows, long length, const float *x, const float *y, float *totals) {
    for (long row = 0; row < rows; row++) totals[row] = dot(loop, length, x + row * length, y + row * length, totals[row]);
}

typedef struct {
    float count, mean, squares;
} Moments;

static Moments updated(const Loop *loop, long term, Moments old, float value) {
    const float count = old.count + 1, distance = value - old.mean;
    const float mean = loop->divides ? old.mean + distance / count : added(loop, term, distance, 1 / count, old.mean);
    return (Moments){count, mean, added(loop, term, distance, value - mean, old.squares)};
}

static Moments merged(const Loop *loop, Moments own, Moments other) {
    if (other.count == 0) return own;
    if (own.count == 0) return other;
    const float count = own.count + other.count, distance = other.mean - own.mean, share = other.count / count;
    const float squares = added(loop, -2, distance * distance * own.count, share, own.squares + other.squares);
    return (Moments){count, added(loop, -2, distance, share, own.mean), squares};
}

void welford(const Loop *loop, long rows, long length, const float *x, float *means, float *squares) {
    const long body = loop->tail == IN_LANES ? length : length - length % loop->lanes;
    int into[MOST_LANES], from[MOST_LANES];
    const int count = merges(loop, into, from);
    for (long row = 0; row < rows; row++, x += length) {
        Moments lanes[MOST_LANES] = {{0}}, apart = {0};
        for (long i = 0; i < body; i++) lanes[i % loop->lanes] = updated(loop, i, lanes[i % loop->lanes], x[i]);
        for (long i = body; i < length && loop->tail == IN_FIRST_LANE; i++) lanes[0] = updated(loop, i, lanes[0], x[i]);
        for (int i = 0; i < count; i++) lanes[into[i]] = merged(loop, lanes[into[i]], lanes[from[i]]);
        for (long i = body; i < length && loop->tail == AFTER; i++) lanes[0] = updated(loop, i, lanes[0], x[i]);
        for (long i = body; i < length && loop->tail == APART; i++) apart = updated(loop, i, apart, x[i]);
        lanes[0] = merged(loop, lanes[0], apart);
        means[row] = lanes[0].mean;
        squares[row] = lanes[0].squares;
    }
}
