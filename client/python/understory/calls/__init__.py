"""The RPCs behind the methods of Client, AsyncClient and Model.

scoring, training and models hold each method's logic as an operation, which call.py defines. bulk
sends the rows, gathering joins the replies, and transport does the waiting and the retries.
"""
