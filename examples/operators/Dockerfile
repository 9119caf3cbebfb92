# What all chips share. A vendor's image, with its own PyTorch, can be the base instead.
FROM python:3.12-slim
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN pip install numpy
