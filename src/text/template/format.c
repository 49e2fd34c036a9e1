/* Python's two ways to format a string, without widths and precisions. */
#include "text/template/builtin.h"

wf_value wf_format_percent(wf_work *work, wf_bytes format, wf_values values) {
    size_t start = work->text.length, used = 0;
    for (size_t at = 0; at < format.length && wf_work_ok(work); at++) {
        if (format.data[at] != '%' || at + 1 == format.length || format.data[++at] == '%')
            wf_work_write(work, wf_bytes_part(format, at, at + 1));
        else if (used == values.count)
            wf_work_fail(work, "the format has more places than there are values");
        else if (format.data[at] == 's')
            wf_value_write(work, values.items[used++]);
        else if (format.data[at] == 'r')
            wf_value_write_repr(work, values.items[used++]);
        else if (format.data[at] == 'd')
            wf_value_write(work, wf_integer(wf_value_integer(work, values.items[used++])));
        else
            wf_work_unsupported(work, "format", format);
    }
    if (used < values.count)
        wf_work_fail(work, "there are more values than the format has places");
    return wf_work_take(work, start);
}

static const wf_value *find_field(const wf_call *call, wf_bytes name, size_t *used) {
    wf_values given = call->arguments->positional;
    if (name.length > 1 || (name.length == 1 && (name.data[0] < '0' || name.data[0] > '9')))
        return wf_map_find(call->work, &call->arguments->keywords, wf_string(name));
    size_t index = name.length == 0 ? (*used)++ : (size_t)(name.data[0] - '0');
    return index < given.count ? &given.items[index] : NULL;
}

wf_value wf_format_braces(const wf_call *call) {
    wf_work *work = call->work;
    wf_bytes format = call->self.text;
    size_t start = work->text.length, used = 0;
    for (size_t at = 0; at < format.length && wf_work_ok(work); at++) {
        char byte = format.data[at];
        bool is_doubled =
            (byte == '{' || byte == '}') && at + 1 < format.length && format.data[at + 1] == byte;
        if (byte != '{' || is_doubled) {
            wf_work_write(work, wf_bytes_part(format, at, at + 1));
            at += is_doubled;
            continue;
        }
        size_t end = wf_bytes_find(format, wf_bytes_of("}"), at);
        const wf_value *value =
            end == SIZE_MAX ? NULL : find_field(call, wf_bytes_part(format, at + 1, end), &used);
        wf_value_write(work, value ? *value : wf_work_unsupported(work, "format", format));
        at = end;
    }
    return wf_work_take(work, start);
}
