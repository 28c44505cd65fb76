"""wdsbuild"""
