"""Converting between text and token ids."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

from anyfloat.core.arguments import as_integer
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, IndexingError, ModelError, OperandError
from anyfloat.models.reading import read_model_text
from anyfloat.models.sources import Source
from anyfloat.models.text.detokenizing import Detokenizer
from anyfloat.models.text.messages import Continuation, Quoting, prepared
from anyfloat.models.text.tokenizer_classes import built
from anyfloat.models.text.tokenizer_config import TokenizerConfig
from anyfloat.models.text.variables import prepared_variables
from anyfloat.process.locks import cached_property


def _require(op: str, package: str) -> None:
    if find_spec(package) is None:
        raise ModelError(f"{op}: needs the package {package}: pip install 'anyfloat[models]'")


class Tokenizer:
    """A model's tokenizer and chat template, as `load_tokenizer` gives them."""

    def __init__(self, name_or_folder: str | os.PathLike[str]) -> None:
        self._source = Source(name_or_folder)
        if self._source.file("tokenizer.json") is None and not self._source.folder:
            if self._source.gguf:
                raise ModelError(
                    f"models.load_tokenizer: {self._source.name} has no tokenizer; give the model ids"
                )
            self._source.needed("config.json")  # whose error tells that there is no such model
        path = self._source.needed("tokenizer.json")
        # This comes after the look for the files, since no package would make up for their absence.
        _require("models.load_tokenizer", "tokenizers")
        self._config = TokenizerConfig(self._source)
        self._inner = built(path, self._config)

    def __repr__(self) -> str:
        return f"Tokenizer({self._source.name!r})"

    def encode(self, text: str, *, special: bool = True) -> list[int]:
        """The ids of a whole text. `special` adds what the model expects around it, such as a start token."""
        if not isinstance(text, str):
            raise OperandError(f"encode: expected one str, got {type(text).__name__}")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ArgumentError(
                f"encode: the text is not valid Unicode at character {error.start}; convert it to UTF-8"
            ) from None
        return list(self._inner.encode(text, add_special_tokens=bool(special)).ids)

    def decode(self, ids: Iterable[int] | Tensor, *, special: bool = True) -> str:
        """The text of one row of ids. With `special=False`, tokens such as the end of a text are left out.

        Many models pad their vocabulary beyond the tokenizer's. Those ids have no text.
        """
        return self._detokenizer().add(self._tokens(ids, special), is_last=True)

    def decode_stream(
        self, ids: Iterable[int] | Tensor, *, after: Iterable[int] | Tensor = (), special: bool = True
    ) -> Iterator[str]:
        """Pieces of text as the ids arrive. A character that spans tokens waits until it is whole.

        `after` is the prompt, on which it may depend whether the first piece begins with a space.
        """
        detokenizer = self._detokenizer()
        detokenizer.add(self._tokens(after, special))
        for token in self._tokens(ids, special):
            if piece := detokenizer.add([token]):
                yield piece
        if piece := detokenizer.add([], is_last=True):
            yield piece

    @cached_property
    def _special_ids(self) -> set[int]:
        """The ids that `tokenizers` would skip. A token's own flag does not tell, if it was added twice."""
        decode = self._inner.decode
        return {x for x in self._inner.get_added_tokens_decoder() if decode([x], True) != decode([x], False)}

    def _detokenizer(self) -> Detokenizer:
        return Detokenizer(self._inner.decoder)

    def _tokens(self, ids: Any, special: bool) -> Iterator[str]:
        ids = ids.tolist() if hasattr(ids, "tolist") else ids
        if not isinstance(ids, Iterable):
            raise OperandError(f"decode: expected a row of ids, got {type(ids).__name__}")
        padded_size = self._config.model_config.get("vocab_size")
        for given in ids:
            each = as_integer("decode", "an id", given)
            if 0 <= each < 1 << 32 and (token := self._inner.id_to_token(each)) is not None:
                if special or each not in self._special_ids:
                    yield token
            elif not (isinstance(padded_size, int) and 0 <= each < padded_size):
                raise IndexingError(f"decode: the tokenizer of {self._source.name} has no token {each}")

    @property
    def has_chat_template(self) -> bool:
        return self._template is not None

    def chat(
        self,
        /,
        messages: Sequence[Any],
        *,
        add_generation_prompt: bool | None = None,
        continue_final_message: bool | str = False,
        chat_template: str | None = None,
        sanitize_control_tokens: bool | None = None,
        **variables: Any,
    ) -> list[int]:
        """The ids of messages such as `{"role": "user", "content": "Hi"}`, up to where the answer begins.

        The template gets the `variables`, such as `tools`, `documents` and `enable_thinking`. The options are
        those of transformers' `apply_chat_template`, but that `add_generation_prompt` is true by default,
        unless `continue_final_message` leaves the last message open.
        """
        from anyfloat.models.text import templates

        given = {"messages": prepared(messages)} | prepared_variables(variables)
        if add_generation_prompt and continue_final_message:
            raise ArgumentError(
                "chat: add_generation_prompt begins a new message, and continue_final_message goes on with "
                "the last; give only one"
            )
        template = self._chosen_template(chat_template, has_tools=given["tools"] is not None)
        _require("chat", "jinja2")
        if sanitize_control_tokens is None:
            sanitize_control_tokens = self._config.flag("sanitize_control_tokens")
        quoting = self._quoting(template) if sanitize_control_tokens else None
        given = quoting.marked(given) if quoting else given
        continuation = None
        if continue_final_message:
            field = continue_final_message if isinstance(continue_final_message, str) else "content"
            continuation = Continuation(given["messages"][-1], field, template)
        if add_generation_prompt is None:
            add_generation_prompt = not continue_final_message
        defaults = {name: each["content"] for name, each in self._config.named.items()}
        given["add_generation_prompt"] = bool(add_generation_prompt)
        try:
            text = templates.rendered(template, defaults | given)
            if not text:
                raise templates.Failure("it writes nothing")
        except templates.Failure as error:
            raise ModelError(
                f"chat: the chat template of {self._source.name} failed: {error}. Change the messages or the "
                "template, or do without it (encode, or --raw)"
            ) from None
        text = continuation.cut(text) if continuation else text
        encode = partial(self.encode, special=False)
        return list(quoting.ids(text, encode, self._spelt_out)) if quoting else encode(text)

    def _quoting(self, template: str) -> Quoting:
        listed = self._config.options.get("chat_control_tokens")
        controls = listed if isinstance(listed, list) else template
        added = self._inner.get_added_tokens_decoder().values()
        return Quoting(
            [x.content for x in added if x.special or (x.content.strip() and x.content in controls)]
        )

    def _spelt_out(self, text: str) -> list[int]:
        """The ids of a text in which no added token is recognised."""
        inner = self._inner
        text = inner.normalizer.normalize_str(text) if inner.normalizer else text
        words = inner.pre_tokenizer.pre_tokenize_str(text) if inner.pre_tokenizer else [(text, None)]
        return [token.id for word, _ in words for token in inner.model.tokenize(word)]

    def _chosen_template(self, wanted: str | None, *, has_tools: bool) -> str:
        """`wanted` is a template, or the name of one. A model may have one of its own for tools."""
        if wanted is None:
            template = (self._named_template("tool_use") if has_tools else None) or self._template
            if template is None:
                raise ModelError(f"chat: {self._source.name} has no chat template; use encode")
            return template
        if not isinstance(wanted, str):
            raise OperandError(f"chat: chat_template must be a template or its name, got {wanted!r:.100}")
        if not re.fullmatch(r"[\w-]+", wanted):
            return wanted
        template = self._template if wanted == "default" else self._named_template(wanted)
        if template is None:
            raise ModelError(
                f"chat: {self._source.name} has no chat template named {wanted!r}; leave chat_template out, "
                "or give a template's text"
            )
        return template

    def _named_template(self, name: str) -> str | None:
        """Templates in files of their own take the place of all those in the tokenizer's config."""
        file = f"additional_chat_templates/{name}.jinja"
        found, unknown = self._source.files([file])
        if found:
            return read_model_text(found[file])
        if unknown:
            warnings.warn(f"chat: the hub could not be asked whether the model has {file}", stacklevel=4)
        if self._source.file("chat_template.jinja"):
            return None
        given = self._config.options.get("chat_template")
        if isinstance(given, list):
            given = {each.get("name"): each.get("template") for each in given if isinstance(each, dict)}
        template = given.get(name) if isinstance(given, dict) else None
        return template if isinstance(template, str) else None

    @cached_property
    def _template(self) -> str | None:
        if path := self._source.file("chat_template.jinja"):
            return read_model_text(path)
        given = self._config.options.get("chat_template")
        if isinstance(given, dict):
            given = given.get("default", given)
        if isinstance(given, list):
            named = (each for each in given if isinstance(each, dict) and each.get("name") == "default")
            given = next(named, {}).get("template", given)
        if given is not None and not isinstance(given, str):
            raise ModelError(
                f"chat: the chat_template of {self._source.name} must be a text, or a list with one named "
                "'default'; mend it, or do without it (encode, or --raw)"
            )
        return given or None


def load_tokenizer(name_or_folder: str | os.PathLike[str]) -> Tokenizer:
    """The tokenizer of a model in a folder or on the Hugging Face hub. It never pads or truncates."""
    return Tokenizer(name_or_folder)
