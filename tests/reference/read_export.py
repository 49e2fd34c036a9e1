"""What transformers makes of a folder. As a program, it answers one JSON request per line."""

import json
import sys
import traceback

import torch_llama as reference
import transformers


def read_export(folder, rows, text=None):
    """The loss on these rows, the type that the config declares, and the ids of `text`."""
    answer = reference.evaluate(reference.load_llama(folder), rows)
    answer["dtype"] = str(transformers.AutoConfig.from_pretrained(folder).dtype)
    if text is not None:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        answer |= {"ids": tokenizer(text)["input_ids"], "end_id": tokenizer.eos_token_id}
    return answer


if __name__ == "__main__":
    print(transformers.__version__, flush=True)
    for line in sys.stdin:
        try:
            reply = read_export(*json.loads(line))
        except Exception:  # the test that asked fails with it, and later ones still get answers
            reply = {"error": traceback.format_exc()}
        print(json.dumps(reply), flush=True)
