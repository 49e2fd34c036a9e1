"""include/weft/*.h as ctypes, under the same names. A test holds the two together."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_bool,
    c_char,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint,
    c_uint8,
    c_uint64,
    c_void_p,
    sizeof,
)
from typing import Any, ClassVar

WEFT_OK = 0
WEFT_NO_TARGET = -100
WEFT_DIGEST_SIZE = 33
WEFT_LOG_PROGRESS, WEFT_LOG_INFO, WEFT_LOG_WARNING = range(3)
WEFT_REDUCE_MEAN, WEFT_REDUCE_SUM, WEFT_REDUCE_MIN, WEFT_REDUCE_MAX, WEFT_REDUCE_LAST = range(5)
WEFT_LOSS_PER_TOKEN, WEFT_LOSS_PER_SAMPLE, WEFT_LOSS_CALLBACK = range(3)
WEFT_SPLIT_TRAIN, WEFT_SPLIT_EVAL = range(2)
WEFT_METRICS_WAIT, WEFT_METRICS_CLEAR = 1, 2
WEFT_PROFILE_JSON = 1


class Status(c_int):
    """A result that the library's loader turns into an exception."""


class Sized(Structure):
    """A struct that starts with its own size."""

    _fields_: ClassVar[list[tuple[str, Any]]] = [("struct_size", c_size_t)]

    def __init__(self, **fields: object) -> None:
        super().__init__(sizeof(self), **fields)


def _opaque(name: str) -> type[Any]:
    return POINTER(type(name, (Structure,), {}))


completion_p = _opaque("weft_completion")
engine_p = _opaque("weft_engine")
history_p = _opaque("weft_history")
loader_p = _opaque("weft_loader")
manifest_p = _opaque("weft_manifest")
mesh_p = _opaque("weft_mesh")
metrics_p = _opaque("weft_metrics")
model_p = _opaque("weft_model")
publisher_p = _opaque("weft_publisher")
receiver_p = _opaque("weft_receiver")
settings_p = _opaque("weft_settings")
tensor_p = _opaque("weft_tensor")
server_p = _opaque("weft_server")
tokenizer_p = _opaque("weft_tokenizer")
weights_p = _opaque("weft_weights")
world_p = _opaque("weft_world")
text_p = POINTER(c_char)  # unlike c_char_p, it keeps its address for weft_free
floats_p = POINTER(c_float)
ids_p = POINTER(c_int32)
sizes_p = POINTER(c_int64)


class weft_batch(Sized):
    _fields_ = [
        ("rows", c_int64),
        ("row_length", c_int64),
        ("input_ids", ids_p),
        ("targets", ids_p),
        ("mask", POINTER(c_uint8)),
        ("segment_ids", ids_p),
        ("array_count", c_size_t),
        ("array_names", POINTER(c_char_p)),
        ("arrays", POINTER(floats_p)),
    ]


class weft_metric(Sized):
    _fields_ = [
        ("name", c_char_p),
        ("reduction", c_int),
        ("value", c_double),
        ("denominator", c_double),
    ]


class weft_loss_input(Sized):
    _fields_ = [
        ("batch", POINTER(weft_batch)),
        ("logprobs", floats_p),
        ("logsumexp", floats_p),
        ("entropy", floats_p),
        ("step", c_int64),
        ("training", c_bool),
    ]


class weft_loss_output(Sized):
    _fields_ = [
        ("sum", c_double),
        ("weight", c_double),
        ("d_logprobs", floats_p),
        ("d_logsumexp", floats_p),
        ("d_entropy", floats_p),
        ("metrics", metrics_p),
        ("row_weights", POINTER(c_double)),
    ]


weft_log_fn = CFUNCTYPE(None, c_int, c_char_p, c_void_p)
weft_loss_fn = CFUNCTYPE(c_int, POINTER(weft_loss_output), POINTER(weft_loss_input), c_void_p)
weft_token_fn = CFUNCTYPE(c_bool, c_size_t, c_int32, c_void_p)


class weft_loss(Sized):
    _fields_ = [
        ("kind", c_int),
        ("weights", c_char_p),
        ("temperature", c_double),
        ("callback", weft_loss_fn),
        ("user", c_void_p),
        ("entropy", c_bool),
    ]


class weft_model_info(Sized):
    _fields_ = [
        ("family", c_char_p),
        ("folder", c_char_p),
        ("parameters", c_int64),
        ("vocab_size", c_int64),
        ("width", c_int64),
        ("layers", c_int64),
        ("max_positions", c_int64),
        ("default_row_length", c_int64),
        ("end_id_count", c_size_t),
        ("end_ids", ids_p),
        ("trained_parameters", c_int64),
        ("lora_rank", c_int64),
        ("tokenizer", c_char_p),
        ("experts", c_int64),
        ("active_parameters", c_int64),
    ]


class weft_engine_info(Sized):
    _fields_ = [
        ("device", c_char_p),
        ("rows", c_int64),
        ("row_length", c_int64),
        ("memory_bytes", c_int64),
    ]


class weft_update_options(Sized):
    _fields_ = [("learning_rate", POINTER(c_double))]


class weft_progress(Sized):
    _fields_ = [
        ("step", c_int64),
        ("micro_step", c_int64),
        ("finished_step", c_int64),
        ("inflight", c_int64),
        ("peak_inflight", c_int64),
    ]


class weft_scores(Sized):
    _fields_ = [("logprobs", floats_p), ("logsumexp", floats_p), ("entropy", floats_p)]


class weft_generate_options(Sized):
    _fields_ = [
        ("prompt_count", c_size_t),
        ("prompts", POINTER(ids_p)),
        ("prompt_lengths", POINTER(c_size_t)),
        ("max_tokens", c_int64),
        ("temperature", c_double),
        ("top_p", c_double),
        ("seed", c_uint64),
        ("stop_id_count", c_size_t),
        ("stop_ids", ids_p),
        ("vocab_limit", c_int64),
        ("on_token", weft_token_fn),
        ("user", c_void_p),
        ("n", c_size_t),
        ("seeds", POINTER(c_uint64)),
    ]


class weft_sample(Sized):
    _fields_ = [("length", c_size_t), ("ids", ids_p), ("logprobs", floats_p), ("stopped", c_bool)]


class weft_parameter_info(Sized):
    _fields_ = [
        ("name", c_char_p),
        ("elements", c_int64),
        ("dimensions", c_size_t),
        ("shape", POINTER(c_int64)),
        ("frozen", c_bool),
    ]


class weft_save_options(Sized):
    _fields_ = [("folder", c_char_p), ("metadata", c_char_p), ("direct", c_bool)]


class weft_manifest_info(Sized):
    _fields_ = [
        ("version", c_int64),
        ("step", c_int64),
        ("digest", c_char_p),
        ("dtype", c_char_p),
        ("folder", c_char_p),
        ("bytes", c_int64),
        ("tensor_count", c_size_t),
    ]


class weft_manifest_tensor(Sized):
    _fields_ = [
        ("name", c_char_p),
        ("dtype", c_char_p),
        ("dimensions", c_size_t),
        ("shape", sizes_p),
        ("file", c_char_p),
        ("offset", c_int64),
        ("bytes", c_int64),
        ("checksum", c_uint64),
    ]


class weft_receiver_options(Sized):
    _fields_ = [("threads", c_int64), ("on_ready", CFUNCTYPE(None, c_void_p)), ("user", c_void_p)]


class weft_receiver_info(Sized):
    _fields_ = [("versions", c_int64), ("failures", c_int64)]


class weft_weights_info(Sized):
    _fields_ = [("manifest", manifest_p), ("route", c_char_p), ("transferred_bytes", c_int64)]


class weft_tokenizer_info(Sized):
    _fields_ = [("vocab_size", c_int64), ("start_id", c_int32), ("end_id", c_int32)]


class weft_text_cursor(Sized):
    _fields_ = [("context", c_size_t), ("decoded", c_size_t)]


class weft_chat_info(Sized):
    _fields_ = [("end_id", c_int32), ("has_template", c_bool)]


class weft_loader_info(Sized):
    _fields_ = [
        ("documents", c_int64),
        ("tokens", c_int64),
        ("targets", c_int64),
        ("rows", c_int64),
        ("row_length", c_int64),
        ("steps_per_epoch", c_int64),
        ("fill_rate", c_double),
        ("fingerprint", c_uint64),
        ("packing", c_char_p),
        ("has_chats", c_bool),
    ]


class weft_setting_info(Sized):
    _fields_ = [
        ("key", c_char_p),
        ("values", c_char_p),
        ("default_value", c_char_p),
        ("help", c_char_p),
        ("commands", c_uint),
        ("resume", c_int),
        ("decides", c_char_p),
        ("choices", POINTER(c_char_p)),
    ]


class weft_train_plan(Sized):
    _fields_ = [
        ("settings", settings_p),
        ("first_step", c_int64),
        ("steps", c_int64),
        ("steps_per_epoch", c_int64),
    ]


on_start_fn = CFUNCTYPE(c_int, POINTER(weft_train_plan), c_void_p)
on_step_fn = CFUNCTYPE(c_int, metrics_p, c_void_p)
should_stop_fn = CFUNCTYPE(c_bool, c_void_p)
reward_fn = CFUNCTYPE(c_int, POINTER(c_double), POINTER(c_char_p), c_size_t, c_void_p)


class weft_train_options(Sized):
    _fields_ = [
        ("on_start", on_start_fn),
        ("on_step", on_step_fn),
        ("should_stop", should_stop_fn),
        ("user", c_void_p),
        ("world", world_p),
        ("reward", reward_fn),
    ]


class weft_train_result(Sized):
    _fields_ = [("folder", text_p), ("step", c_int64), ("finished", c_bool)]


class weft_submit_options(Sized):
    _fields_ = [("program", c_char_p), ("should_stop", should_stop_fn), ("user", c_void_p)]


class weft_submit_result(Sized):
    _fields_ = [("script", text_p), ("folder", text_p), ("job_id", c_int64), ("finished", c_bool)]


class weft_evaluate_options(Sized):
    _fields_ = [("should_stop", should_stop_fn), ("user", c_void_p), ("world", world_p)]


class weft_check_options(Sized):
    _fields_ = [
        ("program", c_char_p),
        ("overrides", POINTER(c_char_p)),
        ("should_stop", should_stop_fn),
        ("user", c_void_p),
    ]


class weft_check_result(Sized):
    _fields_ = [("table", text_p), ("passed", c_int64), ("failed", c_int64), ("skipped", c_int64)]


class weft_mesh_info(Sized):
    _fields_ = [
        ("axis_count", c_size_t),
        ("names", POINTER(c_char_p)),
        ("sizes", sizes_p),
        ("coordinates", sizes_p),
    ]


class weft_spec(Sized):
    _fields_ = [("dimensions", c_size_t), ("splits", POINTER(c_char_p)), ("partial", c_char_p)]


spec_p = POINTER(weft_spec)


class weft_tensor_info(Sized):
    _fields_ = [
        ("dimensions", c_size_t),
        ("shape", sizes_p),
        ("offsets", sizes_p),
        ("local_shape", sizes_p),
        ("elements", c_int64),
        ("local_elements", c_int64),
        ("spec", spec_p),
    ]


class weft_traffic(Sized):
    _fields_ = [
        ("all_reduces", c_int64),
        ("all_reduce_bytes", c_int64),
        ("all_gathers", c_int64),
        ("all_gather_bytes", c_int64),
        ("reduce_scatters", c_int64),
        ("reduce_scatter_bytes", c_int64),
        ("all_to_alls", c_int64),
        ("all_to_all_bytes", c_int64),
        ("control_calls", c_int64),
    ]


# The result, then the arguments, of each function that the binding calls.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "weft_last_error": (c_char_p,),
    "weft_set_error": (c_int, c_char_p),
    "weft_version": (c_char_p,),
    "weft_free": (None, c_void_p),
    "weft_log_set": (None, weft_log_fn, c_void_p),
    "weft_build_describe": (Status, POINTER(text_p)),
    "weft_settings_new": (Status, POINTER(settings_p)),
    "weft_settings_free": (None, settings_p),
    "weft_settings_set": (Status, settings_p, c_char_p, c_char_p),
    "weft_settings_load": (Status, settings_p, c_char_p),
    "weft_settings_get": (Status, POINTER(text_p), settings_p, c_char_p),
    "weft_setting_count": (c_size_t,),
    "weft_setting_at": (Status, POINTER(weft_setting_info), c_size_t),
    "weft_metrics_new": (Status, POINTER(metrics_p)),
    "weft_metrics_free": (None, metrics_p),
    "weft_metrics_add_sum": (Status, metrics_p, c_char_p, c_double, c_double),
    "weft_metrics_add_scalar": (Status, metrics_p, c_char_p, c_double, c_int),
    "weft_metrics_count": (c_size_t, metrics_p),
    "weft_metrics_at": (Status, POINTER(weft_metric), metrics_p, c_size_t),
    "weft_history_count": (c_size_t, history_p),
    "weft_history_at": (metrics_p, history_p, c_size_t),
    "weft_history_free": (None, history_p),
    "weft_model_get_info": (Status, POINTER(weft_model_info), model_p),
    "weft_model_check_mesh": (Status, model_p, settings_p, c_int),
    "weft_engine_open_on": (Status, POINTER(engine_p), settings_p, world_p),
    "weft_engine_close": (Status, engine_p),
    "weft_engine_settings": (settings_p, engine_p),
    "weft_engine_model": (model_p, engine_p),
    "weft_engine_set_loss": (Status, engine_p, POINTER(weft_loss)),
    "weft_engine_compile": (Status, engine_p, c_int64, c_int64),
    "weft_engine_get_info": (Status, POINTER(weft_engine_info), engine_p),
    "weft_engine_fwd_bwd": (Status, engine_p, POINTER(weft_batch)),
    "weft_engine_update": (Status, engine_p, POINTER(weft_update_options)),
    "weft_engine_discard": (Status, engine_p),
    "weft_engine_get_profile": (Status, POINTER(text_p), engine_p, c_uint),
    "weft_engine_write_trace": (Status, engine_p, c_char_p),
    "weft_engine_wait": (Status, engine_p),
    "weft_engine_poll": (Status, POINTER(c_bool), engine_p, c_int64, c_double),
    "weft_engine_get_progress": (Status, POINTER(weft_progress), engine_p),
    "weft_engine_eval_step": (Status, engine_p, POINTER(weft_batch)),
    "weft_engine_amend": (Status, engine_p, metrics_p, c_char_p),
    "weft_engine_eval_finish": (Status, POINTER(metrics_p), engine_p, c_char_p),
    "weft_engine_score": (Status, POINTER(weft_scores), engine_p, POINTER(weft_batch), c_double),
    "weft_engine_record": (Status, engine_p, metrics_p),
    "weft_engine_get_metrics": (Status, POINTER(history_p), engine_p, c_uint),
    "weft_engine_generate": (
        Status,
        POINTER(completion_p),
        engine_p,
        POINTER(weft_generate_options),
    ),
    "weft_completion_count": (c_size_t, completion_p),
    "weft_completion_at": (Status, POINTER(weft_sample), completion_p, c_size_t),
    "weft_completion_free": (None, completion_p),
    "weft_engine_parameter_count": (c_size_t, engine_p),
    "weft_engine_parameter_at": (Status, POINTER(weft_parameter_info), engine_p, c_size_t),
    "weft_engine_parameter_find": (Status, POINTER(weft_parameter_info), engine_p, c_char_p),
    "weft_engine_read_parameter": (Status, floats_p, c_size_t, engine_p, c_char_p),
    "weft_engine_write_parameter": (Status, engine_p, c_char_p, floats_p, c_size_t),
    "weft_engine_read_gradient": (Status, floats_p, c_size_t, engine_p, c_char_p),
    "weft_engine_save": (Status, engine_p, POINTER(weft_save_options)),
    "weft_engine_restore": (Status, POINTER(text_p), engine_p, c_char_p),
    "weft_engine_prepare_for_chat": (Status, engine_p),
    "weft_engine_export": (Status, engine_p, c_char_p),
    "weft_engine_export_adapter": (Status, engine_p, c_char_p),
    "weft_engine_prepare_weight_sync": (Status, POINTER(manifest_p), engine_p),
    "weft_engine_sync_url": (c_char_p, engine_p),
    "weft_engine_adopt_weights": (Status, engine_p, weights_p),
    "weft_engine_open_with_weights": (Status, POINTER(engine_p), settings_p, weights_p),
    "weft_engine_digest_weights": (Status, c_char_p, engine_p, c_char_p),
    "weft_manifest_version": (c_int64, manifest_p),
    "weft_manifest_step": (c_int64, manifest_p),
    "weft_manifest_get_info": (Status, POINTER(weft_manifest_info), manifest_p),
    "weft_manifest_tensor_at": (Status, POINTER(weft_manifest_tensor), manifest_p, c_size_t),
    "weft_manifest_free": (None, manifest_p),
    "weft_publisher_open": (Status, POINTER(publisher_p), c_char_p, c_char_p),
    "weft_publisher_url": (c_char_p, publisher_p),
    "weft_publisher_close": (None, publisher_p),
    "weft_receiver_open": (Status, POINTER(receiver_p), c_char_p, POINTER(weft_receiver_options)),
    "weft_receiver_close": (None, receiver_p),
    "weft_receiver_take": (Status, POINTER(weights_p), receiver_p, c_double),
    "weft_receiver_get_info": (Status, POINTER(weft_receiver_info), receiver_p),
    "weft_receiver_check": (Status, receiver_p),
    "weft_weights_get_info": (Status, POINTER(weft_weights_info), weights_p),
    "weft_weights_open_tokenizer": (Status, POINTER(tokenizer_p), weights_p),
    "weft_weights_free": (None, weights_p),
    "weft_server_open": (Status, POINTER(server_p), settings_p),
    "weft_server_close": (None, server_p),
    "weft_server_url": (c_char_p, server_p),
    "weft_server_wait": (Status, server_p, c_double),
    "weft_tokenizer_open": (Status, POINTER(tokenizer_p), c_char_p),
    "weft_tokenizer_learn": (Status, POINTER(tokenizer_p), settings_p, c_int64),
    "weft_tokenizer_close": (None, tokenizer_p),
    "weft_tokenizer_save": (Status, tokenizer_p, c_char_p),
    "weft_tokenizer_get_info": (Status, POINTER(weft_tokenizer_info), tokenizer_p),
    "weft_tokenizer_encode": (
        Status,
        POINTER(ids_p),
        POINTER(c_size_t),
        tokenizer_p,
        c_char_p,
        c_size_t,
        c_bool,
    ),
    "weft_tokenizer_render_chat": (
        Status,
        POINTER(text_p),
        POINTER(c_size_t),
        tokenizer_p,
        c_char_p,
    ),
    "weft_tokenizer_get_chat_info": (Status, POINTER(weft_chat_info), tokenizer_p),
    "weft_tokenizer_decode": (
        Status,
        POINTER(text_p),
        POINTER(c_size_t),
        tokenizer_p,
        ids_p,
        c_size_t,
        c_bool,
    ),
    "weft_tokenizer_decode_more": (
        Status,
        POINTER(text_p),
        POINTER(c_size_t),
        POINTER(weft_text_cursor),
        tokenizer_p,
        ids_p,
        c_size_t,
        c_bool,
    ),
    "weft_world_open": (Status, POINTER(world_p)),
    "weft_world_from_mpi": (Status, POINTER(world_p), c_int64),
    "weft_world_close": (None, world_p),
    "weft_world_rank": (c_int, world_p),
    "weft_world_size": (c_int, world_p),
    "weft_world_set_timeout": (Status, world_p, c_double),
    "weft_world_agree": (Status, world_p, c_int),
    "weft_world_max": (Status, world_p, POINTER(c_double), c_size_t),
    "weft_world_abort": (None, world_p, c_int),
    "weft_mesh_open": (Status, POINTER(mesh_p), world_p, c_size_t, POINTER(c_char_p), sizes_p),
    "weft_mesh_close": (None, mesh_p),
    "weft_mesh_get_info": (Status, POINTER(weft_mesh_info), mesh_p),
    "weft_mesh_locate": (Status, sizes_p, sizes_p, mesh_p, c_int64, c_size_t, sizes_p, spec_p),
    "weft_tensor_from_whole": (
        Status,
        POINTER(tensor_p),
        mesh_p,
        floats_p,
        c_size_t,
        sizes_p,
        spec_p,
    ),
    "weft_tensor_from_local": (
        Status,
        POINTER(tensor_p),
        mesh_p,
        floats_p,
        c_size_t,
        c_size_t,
        sizes_p,
        spec_p,
    ),
    "weft_tensor_free": (None, tensor_p),
    "weft_tensor_get_info": (Status, POINTER(weft_tensor_info), tensor_p),
    "weft_tensor_read_local": (Status, floats_p, c_size_t, tensor_p),
    "weft_tensor_gather": (Status, floats_p, c_size_t, tensor_p),
    "weft_tensor_reshard": (Status, POINTER(tensor_p), tensor_p, spec_p),
    "weft_tensor_draw": (Status, POINTER(text_p), tensor_p),
    "weft_traffic_get": (Status, POINTER(weft_traffic)),
    "weft_loader_close": (None, loader_p),
    "weft_loader_get_info": (Status, POINTER(weft_loader_info), loader_p),
    "weft_loader_read": (Status, POINTER(weft_batch), loader_p, c_int64, c_int64, c_int64),
    "weft_loader_record": (c_char_p, loader_p, c_int64),
    "weft_loader_row_numbers": (POINTER(c_int64), loader_p),
    "weft_run_open_tokenizer": (Status, POINTER(tokenizer_p), settings_p),
    "weft_run_open_loader": (Status, POINTER(loader_p), settings_p, c_int),
    "weft_train": (Status, POINTER(weft_train_result), settings_p, POINTER(weft_train_options)),
    "weft_train_check": (Status, settings_p, POINTER(weft_train_options), c_int),
    "weft_submit": (Status, POINTER(weft_submit_result), settings_p, POINTER(weft_submit_options)),
    "weft_batch_document_end": (c_int64, POINTER(weft_batch), c_int64),
    "weft_export": (Status, settings_p),
    "weft_report": (Status, POINTER(text_p), settings_p, POINTER(c_char_p), c_size_t),
    "weft_checkpoint_export": (Status, settings_p, c_char_p, c_char_p),
    "weft_check": (
        Status,
        POINTER(weft_check_result),
        settings_p,
        c_char_p,
        POINTER(weft_check_options),
    ),
    "weft_plan": (Status, POINTER(text_p), settings_p),
    "weft_evaluate": (Status, POINTER(metrics_p), settings_p, POINTER(weft_evaluate_options)),
}
