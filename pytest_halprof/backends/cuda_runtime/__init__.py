"""What the back ends for CUDA share. It is no back end itself.

`copies` says what a call of the runtime counts as. `forwarding` sees those calls in the libraries
that link the runtime dynamically. CuPy has it built in, so its back end brings its own hooks.
`device_clock` times the calls of both.
"""
