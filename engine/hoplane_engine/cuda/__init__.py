"""The CUDA back end. It is the one part of serving that imports torch."""
