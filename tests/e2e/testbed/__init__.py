"""Throwaway networks, certificates, daemons and peers for end-to-end tests. See docs/testing.md."""
