"""OpenAI's Responses API, as a translation onto the chat route. Nothing is stored."""
