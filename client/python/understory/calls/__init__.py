"""The RPCs behind the methods of Client, AsyncClient and Model.

Each method's logic is an *operation* (call.py), in scoring.py, varying.py, comparing.py,
training.py or models.py. One that scores rows goes through these in turn:

1. versions.py finds the model's description, by which the rows are encoded.
2. requests.py turns the rows and the options into messages.
3. bulk.py sends them as one call or as a stream, and gathering.py joins the replies.

A client makes the calls over gRPC (transport.py), and a Model on its engine (understory.engine).
"""
