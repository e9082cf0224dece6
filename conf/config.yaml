# A setting that no file here names has the default of its field in rsi/settings.py.
defaults:
  - model: simulated
  - search: ours
  - gate: default
  - sandbox: auto
  - executor: local
  - tasks: demo
  - _self_
