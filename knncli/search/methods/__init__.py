"""The ways to search one block of rows. All give the same answer; `plan.py` chooses among them."""
