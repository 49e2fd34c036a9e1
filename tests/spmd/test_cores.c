#include "spmd/host.h"
#include "support/test.h"

static wf_core_set cores(int first, int end) {
    wf_core_set set = {0};
    for (int core = first; core < end; core++)
        set.has[core] = true;
    return set;
}

static void assert_share(wf_core_share share, int own, int idle) {
    assert_int_equal(share.cores, own);
    assert_int_equal(share.idle, idle);
}

static void unbound_ranks_divide_the_host(void **state) {
    (void)state;
    wf_core_set host = cores(0, 12), two = cores(0, 2);
    assert_share(wf_share_cores((wf_core_set[]){host, host, host}, 3, 1, &host, INT64_MAX), 4, 0);
    assert_share(wf_share_cores((wf_core_set[]){two, two, two}, 3, 2, &two, INT64_MAX), 1, 0);
}

static void ranks_divide_the_socket_that_they_are_bound_to(void **state) {
    (void)state;
    wf_core_set host = cores(0, 16), bindings[] = {cores(0, 8), cores(8, 16), cores(0, 8)};
    assert_share(wf_share_cores(bindings, 3, 0, &host, INT64_MAX), 4, 0);
    assert_share(wf_share_cores(bindings, 3, 1, &host, INT64_MAX), 8, 0);
}

static void cores_that_no_rank_has_are_idle(void **state) {
    (void)state;
    wf_core_set host = cores(0, 16), bindings[] = {cores(0, 1), cores(1, 2)};
    assert_share(wf_share_cores(bindings, 2, 0, &host, INT64_MAX), 1, 14);
}

static void a_quota_bounds_both(void **state) {
    (void)state;
    wf_core_set host = cores(0, 64), bindings[] = {cores(0, 1), cores(1, 2)};
    assert_share(wf_share_cores((wf_core_set[]){host, host}, 2, 0, &host, 6), 3, 0);
    assert_share(wf_share_cores(bindings, 2, 0, &host, 2), 1, 0);
}

static void processes_divide_the_memory(void **state) {
    (void)state;
    int64_t alone = wf_system_available_memory();
    wf_system_share_memory(64);
    wf_system_share_memory(2);
    /* Wide, since other programs take and free memory meanwhile. */
    assert_in_range(wf_system_available_memory(), alone / 512, alone / 8);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unbound_ranks_divide_the_host),
        cmocka_unit_test(ranks_divide_the_socket_that_they_are_bound_to),
        cmocka_unit_test(cores_that_no_rank_has_are_idle),
        cmocka_unit_test(a_quota_bounds_both),
        cmocka_unit_test(processes_divide_the_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
