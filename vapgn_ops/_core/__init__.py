"""What the ops share: operator registration, kernel launch, argument checks and torch internals."""
