"""What the tests share: random cases, exact oracles, guard pages and golden files."""
