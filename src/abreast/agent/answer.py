"""A typed final answer, which the model gives by calling a tool."""

from typing import Any

lazy from pydantic import PydanticUserError, TypeAdapter, ValidationError

from abreast.agent.encoding import encode
from abreast.agent.run import Step
from abreast.core.calls import Arguments, Call
from abreast.core.errors import DeclarationError, ToolError
from abreast.core.tools import Tool

FINAL_ANSWER = "final_answer"


class Answer:
    """From a type, the answer is an instance of it. From a `Tool`, it is the dict of that tool's valid arguments."""

    def __init__(self, output: Any) -> None:
        self._is_own = not isinstance(output, Tool)
        self.tool: Tool = _tool_for(output) if self._is_own else output

    def call_in(self, step: Step) -> Call | None:
        """The turn's last valid call to the tool."""
        if step.stop_reason == "length":
            return None
        valid = (call for call, result in reversed(step.outcomes) if result.status == "ok")
        return next((call for call in valid if call.name == self.tool.name), None)

    def stands(self, step: Step) -> bool:
        """An answer beside a call that failed was written without knowing so, and the model must think again."""
        return all(result.status == "ok" or call.name == self.tool.name for call, result in step.outcomes)

    def value(self, call: Call) -> Any:
        valid = self.tool.validate(call.arguments)
        return valid["answer"] if self._is_own else valid


def _tool_for(output: Any) -> Tool:
    try:
        adapter = TypeAdapter(output)
        schema = adapter.json_schema()
    except PydanticUserError as error:
        raise DeclarationError(f"output= needs a type with a JSON Schema: {str(error).splitlines()[0]}") from None
    wrapped = "properties" not in schema  # Arguments are always an object.
    if wrapped:
        definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
        schema = {"type": "object", "properties": {"answer": schema}, "required": ["answer"]} | definitions

    def validate(arguments: Arguments) -> Arguments:
        if wrapped and "answer" not in arguments:
            raise ToolError("answer: Field required")
        try:
            return {"answer": adapter.validate_json(encode(arguments["answer"] if wrapped else arguments))}
        except ValidationError as error:
            complaints = (f"{'.'.join(map(str, e['loc'])) or 'answer'}: {e['msg']}" for e in error.errors()[:8])
            raise ToolError("; ".join(complaints)) from None

    async def accept(answer: Any) -> str:
        return "Noted. It stands unless another call in this turn failed."

    description = "Give your final answer, which ends the task. Call it once you have seen the results it rests on."
    tool = Tool(FINAL_ANSWER, description, schema, accept, reads=())
    tool.validate = validate
    return tool
