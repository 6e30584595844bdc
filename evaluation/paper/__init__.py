"""`frontmonth paper`: a saved policy on arriving bars, with an account that outlives its process."""
