"""From lines to their translations, over any engine: split into sentences, batch, join and warn."""
