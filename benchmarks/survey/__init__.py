"""Times every feature beside its fastest peer, or else its limit. See docs/speed.md."""
