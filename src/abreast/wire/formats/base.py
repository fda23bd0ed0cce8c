"""What the formats share. Each says where its calls and results lie, and the logic over them is written once."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal

from abreast.core.calls import Call, Result
from abreast.wire.arguments import CUT_OFF, NAMELESS, free_text_arguments, read_arguments, stand_in
from abreast.wire.data import Data, clean, plain, scrub, to_json
from abreast.wire.formats.content import text_and_rest
from abreast.wire.formats.files import FileRules, admitted
from abreast.wire.identity import aliases, digest, unique_id
from abreast.wire.reply import FormatName, Message, Reply, StopReason

Role = Literal["system", "user", "assistant", "tool"]


_ROLES: dict[Any, Role] = {
    "assistant": "assistant",
    "model": "assistant",
    "system": "system",
    "developer": "system",
    "tool": "tool",
}
FREEFORM = ("custom", "custom_tool_call")


class Format(ABC):
    name: ClassVar[FormatName]
    stop_reasons: ClassVar[Mapping[Any, StopReason]]

    blocks_key: ClassVar[str] = "content"
    id_key: ClassVar[str] = "id"
    result_id_key: ClassVar[str]
    arguments_key: ClassVar[str] = "input"
    arguments_as_text: ClassVar[bool] = False

    name_limit: ClassVar[int] = 64
    illegal_in_name: ClassVar[re.Pattern[str]] = re.compile(r"[^A-Za-z0-9_-]")
    legal_id: ClassVar[re.Pattern[str]] = re.compile(r".{1,64}", re.DOTALL)
    ids_optional: ClassVar[bool] = False
    """Calls may lack ids, and results pair by name and position."""
    ids_unique_in_history: ClassVar[bool] = False
    groups_results: ClassVar[bool] = True
    """One message holds all the results of a turn."""
    roles_alternate: ClassVar[bool] = False
    itemised: ClassVar[bool] = False
    """Each call of a reply is a message of its own."""

    # Replies

    @abstractmethod
    def unpack(self, response: Any) -> Reply:
        """A response or message as a Reply whose calls are not yet read. The data is ours to change."""

    def read(self, response: Any) -> Reply:
        reply = self.unpack(response)
        seed = response.get("id") if isinstance(response, dict) else None
        taken: set[str] = set()
        unfinished = not reply.ended_properly
        for message in reply.messages:
            blocks = self.blocks(message)
            for block in blocks:
                if (holder := self.call_of(block)) is not None:
                    cut = unfinished and self.may_be_cut(holder, block is blocks[-1], reply)
                    reply.calls.append(self._settle(holder, len(reply.calls), taken, seed, cut))
        scrub(reply.messages)
        reply.model = clean(reply.model) if isinstance(reply.model, str) else None
        reply.text = "".join(map(self.text_of, reply.messages))
        if reply.stop_reason in ("end", "tool_calls"):
            reply.stop_reason = "tool_calls" if reply.calls else "end"
        return reply

    def start_reply(self, stop: Any) -> Reply:
        """An empty Reply for the provider's stop reason. One that is not known is not a proper end."""
        reason = self.stop_reasons.get(stop, "error")
        reply = Reply(self.name, [], [], stop_reason=reason)
        if reason in ("error", "refusal"):
            reply.error = (
                f"The model stopped with the reason {stop!r}." if stop else "The reply broke off before its end."
            )
        return reply

    def may_be_cut(self, holder: Data, last: bool, reply: Reply) -> bool:
        """Whether a call of an unfinished reply may lack arguments although they parse."""
        raw = self.function_of(holder).get(self.arguments_key)
        if isinstance(raw, str):
            return not raw.strip()
        return last  # servers and SDKs close the JSON of a call that was cut off

    def make_call(self, id: Any, name: Any, raw: Any, position: int, taken: set[str], seed: object) -> Call:
        """The one way from wire to Call, so that an early call and the final one agree."""
        arguments, problem = read_arguments(raw)
        if name and isinstance(name, str):
            name = clean(name)
        else:
            name, arguments, problem = "unnamed", {}, NAMELESS
        # An id that stays off the wire must follow from the message alone.
        id = unique_id(self.name, id, taken, name, arguments if self.ids_optional else seed)
        return Call(id, name, arguments, problem, position)

    def call_in(self, holder: Data, position: int, taken: set[str], seed: object) -> Call:
        function = self.function_of(holder)
        freeform = holder.get("type") in FREEFORM
        raw = free_text_arguments(function.get("input")) if freeform else function.get(self.arguments_key)
        id = holder.get(self.id_key)
        if not id or not isinstance(id, str):
            id = next(iter(aliases(holder, self.id_key)), None)
        return self.make_call(id, function.get("name"), raw, position, taken, seed)

    def _settle(self, holder: Data, position: int, taken: set[str], seed: object, cut: bool) -> Call:
        """Read a call, and leave its block in a state that the provider takes back."""
        call = self.call_in(holder, position, taken, seed)
        if call.problem is None and (cut or self.is_marked_cut(holder)):
            call.arguments, call.problem = {}, CUT_OFF
        if not self.ids_optional or holder.get(self.id_key):
            holder[self.id_key] = call.id
        function = self.function_of(holder)
        function["name"] = self.wire_name(call.name)
        if holder.get("type") in FREEFORM:
            if call.problem:
                function["input"] = to_json(stand_in(function.get("input"), call.problem))
            return call
        raw = function.get(self.arguments_key)
        if call.problem:
            self.write_arguments(function, stand_in(raw, call.problem))
        elif self.arguments_as_text:
            if not (isinstance(raw, str) and "{" in raw):
                self.write_arguments(function, call.arguments)
        elif type(raw) is not dict and not (raw is None and self.ids_optional):
            self.write_arguments(function, call.arguments)
        return call

    def is_marked_cut(self, holder: Data) -> bool:
        return False

    def write_arguments(self, function: Data, arguments: Data) -> None:
        function[self.arguments_key] = to_json(arguments) if self.arguments_as_text else plain(arguments)

    # Tools

    def wire_name(self, name: str) -> str:
        """The name if it is legal. Otherwise one that depends on no other tool, so that it never changes."""
        is_word = name.isascii() and name.isidentifier()
        if len(name) <= self.name_limit and (is_word or not self.illegal_in_name.search(name)):
            return name
        return f"{self.illegal_in_name.sub('_', name[: self.name_limit - 7])}_{digest(6, name)}"

    @abstractmethod
    def tools(self, declarations: list[tuple[Data, Data]]) -> list[Data]:
        """The request's tool list, from each tool's name and description, and its parameters."""

    # Results

    def render(self, reply: Reply, results: Sequence[Result]) -> list[Message]:
        has_files = any(result.files for result in results)
        if has_files:
            results = admitted(results, self.file_rules(reply.model or ""))
        pairs = zip(self.calls_in(reply.messages), results, strict=True)
        blocks = [self.result_block(holder, result) for holder, result in pairs]
        attachments = self.attachments(reply, results, blocks) if has_files else []
        messages = self.result_messages(blocks) if blocks else []
        return [*messages, self.user_blocks(attachments)] if attachments else messages

    @abstractmethod
    def file_rules(self, model: str) -> FileRules: ...

    @abstractmethod
    def result_block(self, holder: Data, result: Result) -> Data:
        """The block that answers a call."""

    def attachments(self, reply: Reply, results: Sequence[Result], blocks: list[Data]) -> list[Data]:
        """The files that cannot lie in their results, as the blocks of a user message after them."""
        return []

    def result_messages(self, blocks: list[Data]) -> list[Message]:
        return [self.user_blocks(blocks)] if self.groups_results else blocks

    # Batches

    @abstractmethod
    def call_block(self, call: Call, parent: Data, first: bool) -> Data:
        """The block of one child of a batch."""

    def is_bound(self, reply: Reply, block: Data, later: list[Data]) -> bool:
        """Whether a signature or the server's state depends on this call staying as it is."""
        return False

    # Messages

    def normalised(self, message: Message) -> Message:
        return message

    def role(self, message: Message) -> Role:
        return _ROLES.get(message.get("role"), "user")

    def blocks(self, message: Message) -> list[Data]:
        """The list in which a message's calls or results lie."""
        blocks = message.get(self.blocks_key)
        return blocks if isinstance(blocks, list) else []

    def with_blocks(self, message: Message, blocks: list[Data]) -> list[Message]:
        return [{**message, self.blocks_key: blocks}] if blocks else []

    def without_blanks(self, message: Message, last: bool) -> Message | None:
        """An assistant message without what a broken reply left in it and the provider refuses. None if that is all."""
        content = message.get(self.blocks_key)
        if not isinstance(content, list):
            return message if content else None
        blocks = [block for block in content if block.get("text") != "" or block.keys() - {"type", "text", "citations"}]
        return None if not blocks else message if len(blocks) == len(content) else {**message, self.blocks_key: blocks}

    def seals_history(self, block: Data) -> bool:
        """Whether the block bears a signature over all that comes before it."""
        return False

    def owed(self, messages: Sequence[Message]) -> dict[int, Message]:
        """Answers for the requests that are not calls and were left open, by the position of the request."""
        return {}

    def can_join(self, message: Message) -> bool:
        """Whether all that an assistant message holds is in its blocks."""
        return isinstance(message.get(self.blocks_key), list)

    def calls_in(self, messages: Sequence[Message]) -> Iterator[Data]:
        for message in messages:
            for block in self.blocks(message):
                if (holder := self.call_of(block)) is not None:
                    yield holder

    @abstractmethod
    def call_of(self, block: Data) -> Data | None:
        """The dict that holds the id, if the block is a call for the client to run."""

    def function_of(self, holder: Data) -> Data:
        """The dict that holds a call's name and arguments."""
        return holder

    @abstractmethod
    def result_of(self, block: Data) -> Data | None:
        """The dict that holds the id, if the block is a result."""

    @abstractmethod
    def read_result(self, holder: Data) -> tuple[str, bool, list[Data]]:
        """A result's text, whether it is flagged as an error, and its blocks of other kinds."""

    def text_of(self, message: Message) -> str:
        """What was said, without reasoning or results."""
        return text_and_rest(message.get("content"), "")[0]

    def text_block(self, text: str) -> Data:
        return {"type": "text", "text": text}

    def user_blocks(self, blocks: list[Data]) -> Message:
        return {"role": "user", "content": blocks}

    def user_message(self, text: str) -> Message:
        return {"role": "user", "content": text}
