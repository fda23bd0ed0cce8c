"""Runs abreast and its peers, each in a process of its own, against the scripted model.

The workers import this package in Hermes's environment too, so it imports nothing. Start from `bench.peers.peer`.
"""
