"""Leaves a model that reasons the room to do so. Only its replies show whether it does."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import replace

from sparkvlm.backends.endpoint import reasoning
from sparkvlm.backends.endpoint.dialect import Body
from sparkvlm.backends.endpoint.reply import Reply
from sparkvlm.core.errors import RowError

REASONING_TOKENS = 4096  # in place of the default limit, for the reasoning and the answer together


class ReasoningRoom:
    def __init__(self) -> None:
        self._reasons = self._lacks_opening_tag = self._has_probed = False
        self._probing = threading.Lock()

    def reply(self, send: Callable[[Body], Reply], body: Body, may_raise_limit: bool) -> Reply:
        """Ask, and ask again if the limit or a stop string fell within the reasoning."""
        roomy = {name: value for name, value in body.items() if name != "stop"}
        if may_raise_limit:
            roomy["max_tokens"] = max(body["max_tokens"], REASONING_TOKENS)
        sent = roomy if self._reasons else body
        reply = self._noted(send(sent))
        if sent != roomy:
            is_cut = reply.is_cut and may_raise_limit
            if is_cut and not reasoning.is_json(reply.text) and (longer := self._probe(send, roomy)):
                reply = longer
            elif self._reasons and (is_cut or ("stop" in body and (reply.error or not reply.has_reasoned))):
                reply = self._noted(send(roomy))
        is_thought = self._lacks_opening_tag and not (reply.has_reasoned or reasoning.is_json(reply.text))
        if reply.is_cut and (is_thought or (reply.has_reasoned and not reply.text.strip())):
            remedy = "Raise maxOutputLength (max_new_tokens), or turn reasoning off with extra_body."
            return replace(reply, error=RowError("cut_off", f"The model was still reasoning at the limit. {remedy}"))
        return reply

    def _noted(self, reply: Reply) -> Reply:
        if reply.has_reasoned:
            self._reasons = True
        if reply.lacks_opening_tag:
            self._lacks_opening_tag = True
        return reply

    def _probe(self, send: Callable[[Body], Reply], roomy: Body) -> Reply | None:
        """Unfinished reasoning may have no tag. So the first reply that is cut off is asked for again, in full."""
        with self._probing:
            if self._reasons or self._has_probed:
                return None
            self._has_probed = True
            try:
                longer = self._noted(send(roomy))
            except RowError:  # such as a context too small for it. The first reply stands
                return None
            return longer if longer.has_reasoned else None
