repo:
  namespace: berth
