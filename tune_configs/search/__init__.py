"""Trials on Ray Tune: what is proposed, trained, judged and recorded."""
