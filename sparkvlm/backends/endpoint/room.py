"""Leaves a model that reasons the room to do so. Only its replies show whether it does."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import replace

from sparkvlm.backends.endpoint import reasoning
from sparkvlm.backends.endpoint.dialect import Body
from sparkvlm.backends.endpoint.reply import Reply
from sparkvlm.core.errors import TRANSIENT_ERRORS, RowError

REASONING_TOKENS = 4096  # in place of the default limit, for the reasoning and the answer together
Send = Callable[[Body], Reply]


class ReasoningRoom:
    """`lacks_opening_tag` is set once the model's reasoning has been seen without one. It may outlive the room."""

    def __init__(self, lacks_opening_tag: threading.Event) -> None:
        self._lacks_opening_tag, self._reasons = lacks_opening_tag, lacks_opening_tag.is_set()
        self._answers_directly = self._has_waited = False
        self._probing, self._changed, self._in_flight = threading.Lock(), threading.Condition(), 0

    def reply(self, send: Send, body: Body, may_raise_limit: bool) -> Reply:
        """Ask, and ask again if the limit or a stop string fell within the reasoning."""
        # A server's stop string could hide the closing tag in every reply. `Reply` applies the strings in any case.
        unstopped = {name: value for name, value in body.items() if name != "stop"}
        roomy = {**unstopped, "max_tokens": max(body["max_tokens"], REASONING_TOKENS)} if may_raise_limit else unstopped
        if self._reasons:
            return self._checked(self._with_room(send, roomy, unstopped))
        sent = body if self._answers_directly else unstopped
        reply = self._sent(send, sent)
        if _may_be_reasoning(reply):
            if may_raise_limit and (longer := self._probe(send, roomy)):
                return self._checked(longer)
            self._await_other_replies()
        was_stopped = "stop" in sent and (reply.error or not reply.has_reasoned)
        if self._reasons and sent != roomy and (was_stopped or (reply.is_at_limit and may_raise_limit)):
            reply = self._with_room(send, roomy, unstopped)
        return self._checked(reply)

    @property
    def _is_known(self) -> bool:
        return self._reasons or self._answers_directly

    def _checked(self, reply: Reply) -> Reply:
        is_untagged = self._lacks_opening_tag.is_set() and _may_be_reasoning(reply)
        if is_untagged or (reply.is_cut and reply.has_reasoned and not reply.text.strip()):
            remedy = "Raise maxOutputLength (max_new_tokens), or turn reasoning off with extra_body."
            return replace(reply, error=RowError("cut_off", f"The model was still reasoning at the limit. {remedy}"))
        return reply

    def _sent(self, send: Send, body: Body) -> Reply:
        with self._changed:
            self._in_flight += 1
        try:
            reply = send(body)
            if reasoning.is_opened_by_template(reply.thought):
                self._lacks_opening_tag.set()
            if reply.has_reasoned:
                self._reasons = True
            elif not (reply.error or reply.is_at_limit or reasoning.is_json(reply.text)):  # a grammar forbids reasoning
                self._answers_directly = True
            return reply
        finally:
            with self._changed:
                self._in_flight -= 1
                self._changed.notify_all()

    def _with_room(self, send: Send, roomy: Body, usual: Body) -> Reply:
        """The higher limit is our own, so a server that has no room for it is asked with the usual one."""
        try:
            return self._sent(send, roomy)
        except RowError as error:
            if roomy == usual or error.kind not in ("prompt_too_long", "request_rejected"):
                raise
            return self._sent(send, usual)

    def _probe(self, send: Send, roomy: Body) -> Reply | None:
        """Unfinished reasoning may have no tag. So the first reply that is cut off is asked for again, in full."""
        with self._probing:
            if self._is_known:
                return None
            try:
                longer = self._sent(send, roomy)
            except RowError as error:
                if error.kind == "over_budget":  # the first reply is paid for, and a resume may get no further
                    return None
                if error.kind in TRANSIENT_ERRORS:  # nothing was learnt, so a resume has this row, and the next tries
                    raise
                longer = Reply()  # such as a context too small for it. The first reply stands
            self._answers_directly = not longer.has_reasoned
            return longer if longer.has_reasoned else None

    def _await_other_replies(self) -> None:
        """They may show that the model reasons. Only a task's first requests wait, since every reply may be cut."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_known or self._has_waited or not self._in_flight)
            self._has_waited = True
            self._changed.notify_all()


def _may_be_reasoning(reply: Reply) -> bool:
    return reply.is_at_limit and not (reply.thought or reasoning.is_json(reply.text))
