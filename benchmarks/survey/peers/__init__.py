"""The same jobs done with other libraries, from arrays in memory and on the same cores."""
