"""Conversations: from stored messages, through a chat template, to ids and a mask."""
