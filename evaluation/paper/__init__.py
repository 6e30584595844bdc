"""`frontmonth paper`: a policy or a rule on arriving bars, with an account that outlives its process."""
