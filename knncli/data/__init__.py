"""This package turns whatever a user has into a `Dataset`. Start reading at `load`.

1. `sources` opens what each option names. One of the `readers` makes a `table` or `arrays` of it,
   and `store` supplies the sets of the `registry`.
2. `training` learns from the training rows, and records what it learns in a `schema`:
   - `ranking` weighs the `evidence` for a target, and `targets` tells classes from amounts;
   - `roles` picks the features, and leaves out `identifiers` and `dates`;
   - `features` builds the matrix, with a `vocabulary` for each category.
3. `companions` reads a test set or an input by that schema, once `matching` has paired its columns.
"""
