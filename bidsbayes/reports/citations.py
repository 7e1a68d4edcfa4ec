"""The papers that methods paragraphs cite."""

_REFERENCES = {
    "Ashburner and Friston 2005": "Ashburner J, Friston KJ (2005). Unified segmentation. NeuroImage 26:839-851.",
    "Bolin and Lindgren 2015": "Bolin D, Lindgren F (2015). Excursion and contour uncertainty regions for latent "
    "Gaussian models. Journal of the Royal Statistical Society B 77:85-106.",
    "Bowman et al. (2008)": "Bowman FD, Caffo B, Bassett SS, Kilts C (2008). A Bayesian hierarchical framework for "
    "spatial modeling of fMRI data. NeuroImage 39:146-156.",
    "Calhoun et al. 2004": "Calhoun VD, Stevens MC, Pearlson GD, Kiehl KA (2004). fMRI analysis with the general "
    "linear model: removal of latency-induced amplitude bias by incorporation of hemodynamic derivative terms. "
    "NeuroImage 22:252-257.",
    "David et al. 2006": "David O, Kiebel SJ, Harrison LM, Mattout J, Kilner JM, Friston KJ (2006). Dynamic causal "
    "modeling of evoked responses in EEG and MEG. NeuroImage 30:1255-1272.",
    "Efron et al. 2001": "Efron B, Tibshirani R, Storey JD, Tusher V (2001). Empirical Bayes analysis of a microarray "
    "experiment. Journal of the American Statistical Association 96:1151-1160.",
    "Fonov et al. 2011": "Fonov V, Evans AC, Botteron K, Almli CR, McKinstry RC, Collins DL (2011). Unbiased average "
    "age-appropriate atlases for pediatric studies. NeuroImage 54:313-327.",
    "Friston et al. 1998": "Friston KJ, Fletcher P, Josephs O, Holmes A, Rugg MD, Turner R (1998). Event-related "
    "fMRI: characterizing differential responses. NeuroImage 7:30-40.",
    "Friston and Penny 2003": "Friston KJ, Penny W (2003). Posterior probability maps and SPMs. "
    "NeuroImage 19:1240-1249.",
    "Friston et al. 2003": "Friston KJ, Harrison L, Penny W (2003). Dynamic causal modelling. NeuroImage 19:1273-1302.",
    "Friston et al. 2007": "Friston K, Mattout J, Trujillo-Barreto N, Ashburner J, Penny W (2007). Variational free "
    "energy and the Laplace approximation. NeuroImage 34:220-234.",
    "Friston et al. 2014": "Friston KJ, Kahan J, Biswal B, Razi A (2014). A DCM for resting state fMRI. NeuroImage "
    "94:396-407.",
    "Friston et al. 2016": "Friston KJ, Litvak V, Oswal A, Razi A, Stephan KE, van Wijk BCM, Ziegler G, Zeidman P "
    "(2016). Bayesian model reduction and empirical Bayes for group (DCM) studies. NeuroImage 128:413-431.",
    "Glover (1999)": "Glover GH (1999). Deconvolution of impulse response in event-related BOLD fMRI. NeuroImage "
    "9:416-429.",
    "Gorgolewski et al. 2011": "Gorgolewski K, Burns CD, Madison C, Clark D, Halchenko YO, Waskom ML, Ghosh SS (2011). "
    "Nipype: a flexible, lightweight and extensible neuroimaging data processing framework in Python. Frontiers in "
    "Neuroinformatics 5:13.",
    "McLaren et al. 2012": "McLaren DG, Ries ML, Xu G, Johnson SC (2012). A generalized form of context-dependent "
    "psychophysiological interactions (gPPI): a comparison to standard approaches. NeuroImage 61:1277-1286.",
    "Mumford et al. 2012": "Mumford JA, Turner BO, Ashby FG, Poldrack RA (2012). Deconvolving BOLD activation in "
    "event-related designs for multivoxel pattern classification analyses. NeuroImage 59:2636-2643.",
    "Neal 2001": "Neal RM (2001). Annealed importance sampling. Statistics and Computing 11:125-139.",
    "Penny et al. 2005": "Penny WD, Trujillo-Barreto NJ, Friston KJ (2005). Bayesian fMRI time series analysis with "
    "spatial priors. NeuroImage 24:350-362.",
    "Power et al. 2012": "Power JD, Barnes KA, Snyder AZ, Schlaggar BL, Petersen SE (2012). Spurious but systematic "
    "correlations in functional connectivity MRI networks arise from subject motion. NeuroImage 59:2142-2154.",
    "Rigoux et al. 2014": "Rigoux L, Stephan KE, Friston KJ, Daunizeau J (2014). Bayesian model selection for group "
    "studies - revisited. NeuroImage 84:971-985.",
    "Rolls et al. 2020": "Rolls ET, Huang C-C, Lin C-P, Feng J, Joliot M (2020). Automated anatomical labelling "
    "atlas 3. NeuroImage 206:116189.",
    "Rosa et al. 2010": "Rosa MJ, Bestmann S, Harrison L, Penny W (2010). Bayesian model selection maps for group "
    "studies. NeuroImage 49:217-224.",
    "Stephan et al. 2009": "Stephan KE, Penny WD, Daunizeau J, Moran RJ, Friston KJ (2009). Bayesian model selection "
    "for group studies. NeuroImage 46:1004-1017.",
    "Sidén et al. 2017": "Sidén P, Eklund A, Bolin D, Villani M (2017). Fast Bayesian whole-brain fMRI analysis with "
    "spatial 3D priors. NeuroImage 146:211-225.",
    "Stephan et al. 2007": "Stephan KE, Weiskopf N, Drysdale PM, Robinson PA, Friston KJ (2007). Comparing hemodynamic "
    "models with DCM. NeuroImage 38:387-401.",
    "Vehtari et al. 2021": "Vehtari A, Gelman A, Simpson D, Carpenter B, Bürkner P-C (2021). Rank-normalization, "
    "folding, and localization: an improved R-hat for assessing convergence of MCMC. Bayesian Analysis 16:667-718.",
    "Woolrich et al. 2004": "Woolrich MW, Behrens TEJ, Beckmann CF, Jenkinson M, Smith SM (2004). Multilevel linear "
    "modelling for FMRI group analysis using Bayesian inference. NeuroImage 21:1732-1747.",
    "Worsley et al. 2002": "Worsley KJ, Liao CH, Aston J, Petre V, Duncan GH, Morales F, Evans AC (2002). A general "
    "statistical analysis for fMRI data. NeuroImage 15:1-15.",
}


def references(text: str) -> list[str]:
    """The papers that a text cites."""
    return [full for short, full in _REFERENCES.items() if short in text]
