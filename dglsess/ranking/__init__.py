"""From a batch of prefixes to ranked items: retrieval, candidate generators, features and rescorers."""
