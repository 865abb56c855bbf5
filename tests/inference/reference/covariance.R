# Writes covariance.json. Run `Rscript covariance.R` in this directory.
library(clubSandwich)

chicks = as.data.frame(ChickWeight)
chicks$Chick = factor(as.integer(as.character(chicks$Chick)))
chicks$w = 1 + ((seq_len(nrow(chicks)) - 1) %% 5)^2
chicks$heavy = as.numeric(chicks$weight > 40 + 8 * chicks$Time)

summarize_cr2 = function(model, tested, reported = seq_along(coef(model)), cluster = chicks$Chick, ...) {
  covariance = vcovCR(model, cluster = cluster, type = "CR2", ...)
  terms = coef_test(model, vcov = covariance, coefs = reported)
  joint = Wald_test(model, constrain_zero(tested), vcov = covariance, test = "HTZ")
  list(std_error = I(terms$SE), df = I(terms$df_Satt), joint = c(joint$Fstat, joint$df_denom, joint$p_val))
}

# The last IRLS step as an unweighted linear model.
whiten = function(model) {
  roots = sqrt(weights(model, "working"))
  x = model.matrix(model) * roots
  y = (model$linear.predictors + residuals(model, "working")) * roots
  lm(y ~ 0 + x)
}

plain = lm(weight ~ Time + Diet, chicks)
weighted = lm(weight ~ Time + Diet, chicks, weights = w)
logistic = glm(heavy ~ Time + Diet, binomial, chicks, control = list(epsilon = 1e-15, maxit = 50))
logistic = update(logistic, start = coef(logistic))

huron = data.frame(level = as.numeric(LakeHuron), year = as.numeric(time(LakeHuron)))
gls = nlme::gls(level ~ year, huron, correlation = nlme::corAR1(), method = "REML")

results = list(
  versions = sapply(c("clubSandwich", "sandwich", "nlme"), function(name) format(packageVersion(name))),
  ols = summarize_cr2(plain, 3:5),
  sampling = summarize_cr2(weighted, 3:5),
  precision = summarize_cr2(whiten(glm(weight ~ Time + Diet, gaussian, chicks, weights = w)), 3:5),
  logistic = summarize_cr2(whiten(logistic), 3:5),
  logistic_response_scale = summarize_cr2(logistic, 3:5),
  dummies = summarize_cr2(lm(weight ~ Time + I(Time^2) + Chick, chicks), 2:3, 2:3),
  sampling_dummies = summarize_cr2(lm(weight ~ Time + I(Time^2) + Chick, chicks, weights = w), 2:3, 2:3),
  rows = summarize_cr2(plain, 3:5, cluster = seq_len(nrow(chicks))),
  heteroscedastic = sapply(
    paste0("HC", 0:3), function(type) unname(sqrt(diag(sandwich::vcovHC(weighted, type)))), simplify = FALSE
  ),
  gls = list(
    rho = unname(coef(gls$modelStruct$corStruct, unconstrained = FALSE)),
    coefficients = unname(coef(gls)),
    std_error = unname(sqrt(diag(vcov(gls)))),
    sigma = gls$sigma
  )
)
jsonlite::write_json(results, "covariance.json", digits = NA, auto_unbox = TRUE, pretty = TRUE)
