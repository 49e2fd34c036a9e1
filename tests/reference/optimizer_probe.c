/* Lets test_matrix_optimizers.py give Shampoo or SOAP gradients of its own choosing. */
#include "optim/rig.h"

/* `values` is [steps, rows, columns]: gradients before, and the weights after each step after.
 * `numbers` are lr, beta1, beta2, eps, weight_decay, block_size, precondition_start and _every. */
WEFT_API weft_status probe_train(bool is_soap, float *values, float *weights, int steps, int rows,
                                 int columns, const double *numbers);

weft_status probe_train(bool is_soap, float *values, float *weights, int steps, int rows,
                        int columns, const double *numbers) {
    rig r = {.layouts = {{.shape = {2, {rows, columns}}}},
             .settings = {.name = rig_settings(is_soap ? "soap" : "shampoo").name,
                          .beta1 = numbers[1],
                          .beta2 = numbers[2],
                          .eps = numbers[3],
                          .block_size = (int64_t)numbers[5],
                          .precondition_start = (int64_t)numbers[6],
                          .precondition_every = (int64_t)numbers[7]}};
    WF_TRY(rig_open(&r));
    wf_tensor weight = {r.layouts[0], r.device, weights};
    weft_status status = WEFT_OK;
    for (int step = 0; step < steps; step++, values += rig_elements(&r)) {
        WF_CHECK(rig_step(&r, values));
        wf_sgd.apply(&(wf_update){.weight = &weight,
                                  .gradient = r.gradients.tensors,
                                  .gradient_scale = 1,
                                  .learning_rate = numbers[0],
                                  .weight_decay = numbers[4]});
        wf_tensor_read_local(values, &weight, 0, rig_elements(&r));
    }
done:
    rig_close(&r);
    return status;
}
