"""An account's metrics, and the tests of whether they are more than luck."""
