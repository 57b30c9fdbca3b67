"""Tests on real tables: lists, arrays, data frame columns or summaries in, one labelled result out."""
