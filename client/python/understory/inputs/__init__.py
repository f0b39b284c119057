"""Turns the tables and arrays of other libraries into the Batch messages that the server takes.

tables wraps the caller's rows; columns, arrays and devices convert each column to the buffers that
cells defines; and batches picks the model's columns and cuts the rows into requests.
"""
