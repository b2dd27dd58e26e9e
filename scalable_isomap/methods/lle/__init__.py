"""Standard, modified and Hessian LLE, and LTSA."""
