"""Run it with `MODEL=model.gguf uvicorn fastapi_app:app`. Requests that overlap are batched, with no lock."""

import os
from collections.abc import AsyncIterator

from fastapi import FastAPI, HTTPException
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

import ruddle

llm = ruddle.AsyncLlama(os.environ.get("MODEL", "hf:HuggingFaceTB/SmolLM2-360M-Instruct"))
app = FastAPI()


class Question(BaseModel):
    text: str
    max_tokens: int = 256
    temperature: float = 0.2


@app.post("/ask")
async def ask(question: Question) -> dict[str, str | None]:
    try:
        reply = await llm.create_chat_completion(
            [{"role": "user", "content": question.text}],
            max_tokens=question.max_tokens,
            temperature=question.temperature,
            timeout=120,
        )
    except ValueError as error:
        raise HTTPException(400, str(error)) from error
    return {"answer": reply["choices"][0]["message"]["content"]}


@app.post("/stream")
async def stream(question: Question) -> StreamingResponse:
    async def pieces() -> AsyncIterator[str]:
        async for chunk in await llm.create_chat_completion(
            [{"role": "user", "content": question.text}],
            max_tokens=question.max_tokens,
            temperature=question.temperature,
            stream=True,
        ):
            yield chunk["choices"][0]["delta"].get("content") or ""

    return StreamingResponse(pieces(), media_type="text/plain")
