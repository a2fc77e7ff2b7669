// Values that depend only on an element's position. cpu/random.rs has the same formulas.

#include "common.cuh"

enum Contents : u64 { UNIFORM, NORMAL, BERNOULLI, INTEGER, REAL_RANGE, WHOLE_RANGE };

struct FillArguments {
    Contents contents;
    // Its two parameters, in whichever form it takes.
    double real[2];
    u64 whole[2];
    u64 state;
    // How many binary digits a uniform number gets.
    u64 digits;
    Elements out;
    Loops<1> loops;
};

KERNEL fill(FillArguments fill) {
    u64 position = thread_index(), places[1];
    if (position >= fill.loops.count) return;
    fill.loops.locate(position, places);
    u64 bits = random_bits(fill.state, position);
    double first = fill.real[0], second = fill.real[1], real = 0;
    u64 whole = 0;
    switch (fill.contents) {
        case UNIFORM: real = first + (second - first) * fraction(bits, fill.digits); break;
        case NORMAL: real = first + second * sqrt(-2 * log(1 - fraction(bits, 32))) * cospi(2 * fraction(bits << 32, 32)); break;
        case REAL_RANGE: real = first + position * second; break;
        case BERNOULLI: whole = fraction(bits, 53) < first; break;
        case INTEGER: whole = fill.whole[0] + bits % (fill.whole[1] - fill.whole[0]); break;
        case WHOLE_RANGE: whole = fill.whole[0] + position * fill.whole[1]; break;
    }
    if (fill.contents == UNIFORM || fill.contents == NORMAL || fill.contents == REAL_RANGE) {
        fill.out.set(places[0], real);
    } else {
        fill.out.set(places[0], (i64)whole);
    }
}
