#include "backend/cases.h"

#define CASE(kernel, flags, ...)                                                                   \
    { #kernel "(" #__VA_ARGS__ "; " #flags ")", kernel, {__VA_ARGS__ }, flags }

#define WINDOWED(window, flags, ...)                                                               \
    {                                                                                              \
        "attention within " #window " (" #__VA_ARGS__ ")", case_attention, {__VA_ARGS__}, flags,   \
            window                                                                                 \
    }

const kernel_case kernel_cases[] = {
    CASE(case_matmul, 0, 1, 1, 1),
    CASE(case_matmul, TRANSPOSE_B, 0, 5, 3),
    CASE(case_matmul, TRANSPOSE_A, 7, 19, 0),
    CASE(case_matmul, TRANSPOSE_A | ADDEND, 7, 19, 0),
    CASE(case_matmul, ADDEND, 13, 77, 35),
    CASE(case_matmul, TRANSPOSE_A, 53, 97, 18),
    CASE(case_matmul, TRANSPOSE_B | ADDEND, 8, 113, 33),
    CASE(case_matmul, TRANSPOSE_B | LARGE, 1, 333, 1601),
    CASE(case_matmul, TRANSPOSE_B | ADDEND | LARGE, 27, 130, 800),
    CASE(case_matmul, TRANSPOSE_A | ADDEND | LARGE, 100, 67, 790),
    CASE(case_matmul, LARGE, 52, 1100, 40),
    CASE(case_matmul, LARGE, 192, 128, 64),

    CASE(case_gather, 0, 0, 5, 3),
    CASE(case_gather, 0, 23, 7, 11),
    CASE(case_gather, ACCUMULATE, 5, 33, 40),
    CASE(case_gather, 0, 40, 7, 11, 6),
    CASE(case_gather, LARGE, 700, 50, 101),

    CASE(case_copy, 0, 0, 3, 3, 3),
    CASE(case_copy, 0, 5, 7, 9, 21),
    CASE(case_copy, ACCUMULATE, 5, 19, 40, 19),
    CASE(case_copy, ACCUMULATE | LARGE, 3, 30011, 30020, 30011),

    CASE(case_rms_norm, 0, 0, 9),
    CASE(case_rms_norm, ACCUMULATE, 0, 9),
    CASE(case_rms_norm, 0, 5, 3),
    CASE(case_rms_norm, WEIGHT_OFFSET, 6, 21),
    CASE(case_rms_norm, ADDEND | ACCUMULATE, 37, 50),
    CASE(case_rms_norm, ADDEND | LARGE, 70, 1100),

    CASE(case_center, 0, 0, 9),
    CASE(case_center, 0, 5, 19),
    CASE(case_center, LARGE, 70, 1100),
    CASE(case_bias, 0, 0, 9),
    CASE(case_bias, 0, 5, 3),
    CASE(case_bias, ACCUMULATE, 37, 50),
    CASE(case_bias, LARGE, 150, 1100),

    CASE(case_rotary, 0, 0, 2, 4),
    CASE(case_rotary, 0, 7, 3, 25, 19),
    CASE(case_rotary, 0, 5, 3, 2),
    CASE(case_rotary, 0, 7, 2, 38),
    CASE(case_rotary, LARGE, 150, 3, 80),

    CASE(case_activate, 0, 0),
    CASE(case_activate, 0, 37),
    CASE(case_activate, EXTREME, 200),
    CASE(case_activate, LARGE, 40003),
    CASE(case_activate, GELU, 37),
    CASE(case_activate, GELU | UNGATED, 37),
    CASE(case_activate, GELU | EXTREME, 200),
    CASE(case_activate, GELU | UNGATED | LARGE, 40003),
    CASE(case_scale, 0, 21),
    CASE(case_scale, LARGE, 50001),
    CASE(case_add, 0, 0),
    CASE(case_add, 0, 21),
    CASE(case_add, LARGE, 50001),
    CASE(case_adamw, 0, 0, 1),
    CASE(case_adamw, 0, 35, 1),
    CASE(case_adamw, LARGE, 50001, 12),
    CASE(case_sgd, 0, 19),
    CASE(case_sgd, LARGE, 50001),
    CASE(case_sum_squares, 0, 0),
    CASE(case_sum_squares, 0, 13),
    CASE(case_sum_squares, LARGE, 300007),

    CASE(case_gram, 0, 1, 1),
    CASE(case_gram, ADDEND, 5, 0),
    CASE(case_gram, ADDEND, 37, 9),
    CASE(case_gram, TRANSPOSE_A, 50, 7),
    CASE(case_gram, LARGE, 96, 401),
    CASE(case_gram, TRANSPOSE_A | ADDEND | LARGE, 211, 270),
    CASE(case_mix, 0, 21),
    CASE(case_mix, LARGE, 50001),
    CASE(case_adam_direction, 0, 35, 1),
    CASE(case_adam_direction, LARGE, 50001, 12),

    CASE(case_log_softmax, 0, 0, 4),
    CASE(case_log_softmax, 0, 3, 1),
    CASE(case_log_softmax, TEMPERATURE, 4, 45),
    CASE(case_log_softmax, EXTREME, 4, 45),
    CASE(case_log_softmax, TEMPERATURE | LARGE, 5, 9001),

    CASE(case_head, BACKWARD, 0, 5, 7),
    CASE(case_head, BACKWARD | ACCUMULATE, 0, 5, 7),
    CASE(case_head, 0, 4, 9, 3),
    CASE(case_head, ENTROPY | TEMPERATURE, 6, 10, 37),
    CASE(case_head, BACKWARD | TEMPERATURE, 9, 20, 70),
    CASE(case_head, BACKWARD | ENTROPY | ACCUMULATE, 5, 6, 19),
    CASE(case_head, BACKWARD | ENTROPY | DERIVATIVES | TEMPERATURE, 11, 18, 45),
    CASE(case_head, BACKWARD | DERIVATIVES, 3, 4, 21),
    CASE(case_head, BACKWARD | FROZEN, 0, 5, 7),
    CASE(case_head, BACKWARD | FROZEN, 6, 9, 23),
    CASE(case_head, BACKWARD | LARGE, 1100, 8, 50),
    CASE(case_head, BACKWARD | ENTROPY | DERIVATIVES | LARGE, 14, 12, 2111),

    CASE(case_attention, 0, 2, 1, 4),
    CASE(case_attention, 0, 1, 1, 2, 1),
    CASE(case_attention, 0, 4, 2, 6, 3, 7, 1, 20),
    CASE(case_attention, 0, 3, 1, 8, 2, 75),
    CASE(case_attention, 0, 1, 1, 80, 13),
    CASE(case_attention, EXTREME, 1, 1, 2, 70),
    CASE(case_attention, LARGE, 2, 2, 256, 9, 12),
    CASE(case_attention, LARGE, 70, 1, 4, 5, 2),
    CASE(case_attention, LARGE, 2, 1, 64, 64, 65),
    CASE(case_attention, LARGE, 6, 2, 4, 1, 129, 63, 2, 30, 1, 1),
    CASE(case_attention, LARGE, 2, 2, 2, 530),
    WINDOWED(1, 0, 2, 1, 4, 5),
    WINDOWED(4, 0, 4, 2, 6, 3, 12, 1, 20),
    WINDOWED(9, 0, 3, 1, 2, 85),
    WINDOWED(64, LARGE, 1, 1, 4, 200, 64, 65),
    WINDOWED(66, LARGE, 3, 1, 4, 270),
    WINDOWED(130, LARGE, 2, 2, 2, 700),
};

const size_t kernel_case_count = WF_COUNT(kernel_cases);
