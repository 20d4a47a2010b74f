- id: harness-check
  name: harness check
  description: Runs the installed harness-host rules on the staged files, with no model.
  # Most commits touch no file that a rule applies to, and that is no fault.
  entry: harness check --allow-unchecked
  language: python
  require_serial: true
