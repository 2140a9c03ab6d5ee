"""One module or package for each wire format, and the routes that belong to none."""

from novelprobe.api.routes import audits, findings, litellm, operations, playground
from novelprobe.api.routes.openai import completions, embeddings, moderations
from novelprobe.api.routes.openai.responses import route as responses

ROUTERS = [
    each.router
    for each in (
        audits,
        completions,
        responses,
        embeddings,
        moderations,
        litellm,
        findings,
        operations,
        playground,
    )
]
