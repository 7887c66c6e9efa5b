"""The earlier name of `duplicates`."""

from knncli.search.duplicates import distinct as distinct
