"""A causal or sequence-to-sequence model from the Hub, which writes an answer or gives its probability."""

import inspect
from functools import cached_property
from typing import Any

from agr_jax.core.errors import AgrError
from agr_jax.core.text import hub
from agr_jax.models.outside import through_transformers

_LONGEST_ANSWER = 128  # the most pieces in an answer that the model writes
_PIECES_AT_ONCE = 2048  # the most pieces in one batch of a sequence-to-sequence model
_ALIKE = 0.8  # A batch's prompts are at least this share as long as its longest, which limits the padding.
_PLACE = "\ue000"  # stands for the user's words in a chat template
_NO_THINKING = {"enable_thinking": False, "thinking": False}  # the two switches that chat templates have
_THOUGHTS = {"<think>": "</think>", "[THINK]": "[/THINK]"}  # the tags that open and close a model's thought
_FIRST_PIECES = 6  # This many pieces of an answer show whether the model opens a thought.
# Only these token ids are kept of a generation_config, since the rest would undo greedy decoding.
_FRAMING = ("bos", "eos", "pad", "decoder_start", "forced_bos")


class LanguageModel:
    def __init__(self, model: str) -> None:
        files = hub.ModelFiles.of(model)
        config, self._name = files.config(), f"hf:{model}"
        kinds = [*map(str, config.get("architectures") or ())]
        if kinds and not kinds[0].endswith(("CausalLM", "LMHeadModel", "ConditionalGeneration")):
            raise AgrError(
                f"{self._name} is a {kinds[0]:.60}, which writes no text. Choose a language model."
            )
        self._is_causal = not config.get("is_encoder_decoder")
        kind = "CausalLM" if self._is_causal else "Seq2SeqLM"
        self._model, self._tokenizer = through_transformers.loaded(files, config, kind)
        self._window = through_transformers.window_of(self._model, self._tokenizer)
        self._continues = self._is_causal and not self._tokenizer.chat_template
        own = self._model.generation_config
        self._model.generation_config = type(own)(
            **{f"{role}_token_id": getattr(own, f"{role}_token_id") for role in _FRAMING}
        )

    @cached_property
    def _chat(self) -> tuple[str, str]:
        """The chat template's text before the user's words, and its text between them and the answer.

        A model that thinks even when it is told not to gets an empty thought, which is already closed.
        """
        chat = self._tokenizer.apply_chat_template(
            [{"role": "user", "content": _PLACE}], tokenize=False, add_generation_prompt=True, **_NO_THINKING
        )
        before, _, after = chat.partition(_PLACE)
        first = self._written(
            self.pieces(f"{before}Why is the sky blue?{after}", as_text=False), _FIRST_PIECES
        )
        begun = after + self._tokenizer.decode(first)
        for opening, closing in _THOUGHTS.items():
            if opening in begun and closing not in after:
                after = f"{begun.rpartition(opening)[0]}{opening}\n\n{closing}\n\n"
        return before, after

    def pieces(self, text: str, framed: bool = False, as_text: bool = True) -> list[int]:
        how = {"add_special_tokens": framed, "split_special_tokens": as_text, "verbose": False}
        return self._tokenizer(text.encode(errors="replace").decode(), **how)["input_ids"]  # type: ignore[no-any-return]

    def _prompt(self, context: str, question: str | None) -> list[int]:
        words = f"Context: {context}" + (f"\n\nQuestion: {question}" if question else "")
        if not self._tokenizer.chat_template:
            return self.pieces(words + "\n\nAnswer:" * self._is_causal, framed=True)
        before, after = self._chat
        if (own := self.pieces(words)) == self.pieces(words, as_text=False):
            return self.pieces(before + words + after, as_text=False)
        # The context spells a special piece. It is encoded apart as text, so that it cannot end the turn.
        return self.pieces(before, as_text=False) + own + self.pieces(after, as_text=False)

    def _require_room(self, prompt: int, answer: int) -> None:
        if (needed := prompt + answer if self._is_causal else max(prompt, answer)) > self._window:
            raise AgrError(
                f"The context is too long: with the question and the answer it takes {needed:,} pieces, and "
                f"the window of {self._name} has {self._window:,}. Shorten it, or choose another model."
            )

    def _tensor(self, ids: list[list[int]]) -> Any:
        import torch

        return torch.tensor(ids, device=self._model.device)

    def _written(self, prompt: list[int], most: int) -> Any:
        """Generates up to `most` pieces greedily, and returns them without the prompt."""
        self._require_room(len(prompt), 1)
        ids, start = self._tensor([prompt]), len(prompt) * self._is_causal
        most = min(most, self._window - start)
        return self._model.generate(ids, attention_mask=ids * 0 + 1, max_new_tokens=most)[0, start:]

    def answer(self, context: str, question: str | None) -> str:
        """Writes an answer. A causal model with no chat template is cut off at the end of its first line."""
        written = self._written(self._prompt(context, question), _LONGEST_ANSWER)
        for opening, closing in _THOUGHTS.items():  # A model may think about only some questions.
            if opening in (whole := self._tokenizer.decode(written)):
                written = self.pieces(whole.partition(closing)[2], as_text=False)
        text = self._tokenizer.decode(written, skip_special_tokens=True).strip()
        if not text:
            raise AgrError(
                f"{self._name} gave an empty answer. Ask otherwise, or give the answer to explain."
            )
        return str(text.partition("\n")[0] if self._continues else text)

    def _logits(self, prompts: list[list[int]], wanted: list[int]) -> Any:
        """Returns the logits of the answer's pieces, as [B, pieces, vocabulary]."""
        if self._is_causal:
            takes = inspect.signature(self._model.forward).parameters
            few = {"logits_to_keep": len(wanted)} if "logits_to_keep" in takes else {}
            ids = self._tensor([prompts[0] + wanted[:-1]])
            return self._model(ids, use_cache=False, **few).logits[:, -len(wanted) :]
        ids = self._tensor([own + [-1] * (len(prompts[0]) - len(own)) for own in prompts])
        labels = self._tensor([wanted] * len(ids))
        return self._model(ids.clip(0), attention_mask=ids >= 0, labels=labels).logits

    def log_probabilities(self, contexts: list[str], question: str | None, answer: str) -> list[float]:
        """Scores the answer under each context. Causal models get no batches, since their padding differs."""
        import torch

        wanted = self.pieces(" " * self._continues + answer)
        found: dict[int, float] = {}
        prompts = [self._prompt(context, question) for context in contexts]
        self._require_room(max(map(len, prompts)), len(wanted))
        waiting = sorted(range(len(prompts)), key=lambda row: -len(prompts[row]))
        while waiting:
            longest = len(prompts[waiting[0]])
            rows = waiting[: 1 if self._is_causal else max(1, _PIECES_AT_ONCE // (longest + len(wanted)))]
            rows = [row for row in rows if len(prompts[row]) >= _ALIKE * longest]
            with torch.inference_mode():
                logs = self._logits([prompts[row] for row in rows], wanted).float().log_softmax(-1)
                found |= dict(zip(rows, logs[:, range(len(wanted)), wanted].sum(1).tolist(), strict=True))
            waiting = waiting[len(rows) :]
        return [found[row] for row in range(len(prompts))]
