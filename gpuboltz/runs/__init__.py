"""Run folders, and what keeps them safe."""
