"""POST /feedback: a label for a reply or a conversation. It is only appended; readers join it."""

import re
from datetime import UTC, datetime
from typing import Any

from capwise.core.request import InvalidParameter
from capwise.core.wording import some
from capwise.policy.decisions import Feedback, append_record, logged_id
from capwise.readers.formats import mirror
from capwise.serve.gateway.deployment import Deployment
from capwise.serve.refusal import Refusal

_FIELDS = ("request_id", "conversation_id", "correct", "model")
_REQUEST_ID = re.compile(r"cw-[0-9a-f]{32}")


def read_feedback(body: dict[str, Any], deployment: Deployment) -> Feedback:
    request_id, conversation_id, correct, model = map(body.get, _FIELDS)
    if conversation_id is None:
        if not (isinstance(request_id, str) and _REQUEST_ID.fullmatch(request_id)):
            fault = "must be a reply's x-capwise-request-id, which starts with cw-, or give conversation_id"
            raise InvalidParameter("request_id", fault)
    elif request_id is not None:
        raise InvalidParameter("conversation_id", "cannot go with request_id: label one or the other")
    elif type(conversation_id) not in (str, int) or conversation_id == "":
        raise InvalidParameter("conversation_id", "must be the one in a reply's account, or in the metadata")
    if not (isinstance(correct, int | float) and 0 <= correct <= 1):
        raise InvalidParameter("correct", "must be true, false or a number from 0 to 1")
    models = sorted({*deployment.models, *deployment.prices})
    if model is not None and model not in models:
        raise InvalidParameter("model", f"must be one of {some(models, 20)}, or absent for the reply served")
    if unknown := body.keys() - _FIELDS:  # a misspelt `model` would label the wrong reply
        raise InvalidParameter(
            min(unknown)[:100], f"is not a field of feedback, which has {some(_FIELDS, 4)}"
        )
    return Feedback(
        request_id=request_id,
        conversation_id=None if conversation_id is None else logged_id(str(conversation_id)),
        time=datetime.now(UTC),
        correct=float(correct),
        model=model,
    )


def keep_feedback(feedback: Feedback, deployment: Deployment) -> None:
    """In the decision log for `monitor`, and beside the mirrored outcomes for `fit`."""
    versions = {deployment.settings.outcomes: mirror.VERSION, deployment.settings.log: feedback.version}
    paths = [path for path in versions if path]
    if not paths:
        message = "This gateway has nowhere to keep feedback: serve without --no-log, or with --outcomes."
        raise Refusal(409, "no_log", message)
    for path in paths:
        try:
            append_record(path, feedback.model_copy(update={"version": versions[path]}))
        except OSError as error:
            cause = error.strerror or error
            raise Refusal(
                503, "log_error", f"The feedback was not stored ({cause}): send it again."
            ) from error
