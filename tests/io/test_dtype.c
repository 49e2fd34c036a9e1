/* Every 16-bit value, and every tie between two, against the formats' definitions. */
#include "support/test.h"

#include "io/dtype.h"

#include <math.h>
#include <string.h>

typedef struct format {
    wf_dtype dtype;
    int fraction_bits, bias;
    uint16_t infinity;
} format;

static const format f16 = {WF_DTYPE_F16, 10, 15, 0x7c00}, bf16 = {WF_DTYPE_BF16, 7, 127, 0x7f80};

/* An infinity comes out as the power of two that it takes the place of. */
static double defined_value(const format *type, unsigned magnitude) {
    int exponent = (int)(magnitude >> type->fraction_bits), one = 1 << type->fraction_bits;
    int fraction = (int)magnitude % one, scale = -type->bias - type->fraction_bits;
    return exponent == 0 ? ldexp(fraction, 1 + scale) : ldexp(one + fraction, exponent + scale);
}

static void check_widening(const format *type) {
    static uint16_t all[1 << 16], back[1 << 16];
    static float wide[1 << 16];
    for (unsigned bits = 0; bits < 1 << 16; bits++)
        all[bits] = (uint16_t)bits;
    wf_dtype_widen(wide, all, 1 << 16, type->dtype);
    wf_dtype_narrow(back, wide, 1 << 16, type->dtype);
    for (unsigned bits = 0; bits < 1 << 16; bits++) {
        unsigned magnitude = bits & 0x7fff;
        assert_int_equal(signbit(wide[bits]) != 0, bits >> 15);
        if (magnitude > type->infinity) {
            assert_true(isnan(wide[bits]) && (back[bits] & 0x7fff) > type->infinity);
            continue;
        }
        double expected = magnitude == type->infinity ? INFINITY : defined_value(type, magnitude);
        assert_true(fabsf(wide[bits]) == expected);
        assert_int_equal(back[bits], bits);
    }
}

static void check_rounding(const format *type) {
    for (unsigned low = 0; low < type->infinity; low++) {
        float tie = (float)((defined_value(type, low) + defined_value(type, low + 1)) / 2);
        float values[] = {nextafterf(tie, 0), tie, nextafterf(tie, INFINITY), -tie};
        uint16_t narrow[4];
        wf_dtype_narrow(narrow, values, 4, type->dtype);
        unsigned even = low + low % 2;
        assert_int_equal(narrow[0], low);
        assert_int_equal(narrow[1], even);
        assert_int_equal(narrow[2], low + 1);
        assert_int_equal(narrow[3], even | 0x8000);
    }
    const uint32_t low_bit_nan = 0x7f800001;
    float nan;
    uint16_t narrow;
    memcpy(&nan, &low_bit_nan, sizeof nan);
    wf_dtype_narrow(&narrow, &nan, 1, type->dtype);
    assert_true(narrow > type->infinity);
}

static void widening_is_exact(void **state) {
    (void)state;
    check_widening(&f16);
    check_widening(&bf16);
}

static void narrowing_rounds_to_nearest_even(void **state) {
    (void)state;
    check_rounding(&f16);
    check_rounding(&bf16);
    uint16_t narrow[2];
    wf_dtype_narrow(narrow, (float[]){1e30F, 1e-40F}, 2, WF_DTYPE_F16);
    assert_int_equal(narrow[0], f16.infinity);
    assert_int_equal(narrow[1], 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(widening_is_exact),
        cmocka_unit_test(narrowing_rounds_to_nearest_even),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
