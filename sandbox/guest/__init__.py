"""The code inside the WebAssembly image. It runs on CPython 3.14, and its imports run once, when the image is built.

A script can reach and change all of it, so it enforces nothing: it is here to make scripts work and errors clear.
"""
