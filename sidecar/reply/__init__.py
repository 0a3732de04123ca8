"""The engine's bytes in; typed events out. No I/O, and no knowledge of the client's API.

`decoder` reads the engine's wire format. A `Choice` splits one generated text into reasoning, content and calls. The
`Assembler` joins the choices of at most two generations into one reply, as the items in `events`.
"""
