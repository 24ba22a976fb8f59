"""The race: arraybridge against its peers, side by side, with every answer checked."""
